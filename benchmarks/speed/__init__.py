"""Wall time and memory, each side by side with a peer in one run."""

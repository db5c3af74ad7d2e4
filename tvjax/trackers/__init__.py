"""The trackers, one method a file."""

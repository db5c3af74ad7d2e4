"""Compare trackers on a problem or a file."""

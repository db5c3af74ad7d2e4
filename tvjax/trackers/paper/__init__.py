"""The methods of the paper, one a file."""

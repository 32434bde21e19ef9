"""What each command does, for both the command line and the Python functions."""

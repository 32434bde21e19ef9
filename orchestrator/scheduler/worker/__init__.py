"""What happens around one trial, in the process that runs it."""

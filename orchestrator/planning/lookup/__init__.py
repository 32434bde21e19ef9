"""Finds the grid or trial that a reading command means, and what to say about it."""

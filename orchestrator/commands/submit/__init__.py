"""`orch submit`. `submitting` claims and plans the grid, and `run` does the part on Ray."""

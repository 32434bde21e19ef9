"""`orch tune`: Ray Tune's ASHA over a grid's draws, and a new grid with the winners fixed."""

"""`orch bundle`: a grid, the code as it ran, its results and its report, in one zip."""

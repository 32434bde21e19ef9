"""The grids that were submitted: their cells, their names, and where their files lie."""

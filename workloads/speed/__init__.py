"""What makes a GPU fast: the choice of speed-ups, graphs, compiling, and their proofs."""

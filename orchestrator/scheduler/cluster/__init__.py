"""Getting a Ray, and getting the run's code onto its nodes."""

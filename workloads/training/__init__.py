"""The parts of `workloads.classify`, each with one job."""

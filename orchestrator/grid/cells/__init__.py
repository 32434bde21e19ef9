"""From a `Grid` and its workload to a table of cells."""

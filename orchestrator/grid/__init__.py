"""From a file to a table of cells: `values`, then `file`, `workload` and `cells`."""

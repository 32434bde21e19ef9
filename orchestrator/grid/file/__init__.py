"""From YAML to a checked `Grid`, without the workload's code."""

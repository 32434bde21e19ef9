"""Running a `command:` workload, and reading the numbers that it reports."""

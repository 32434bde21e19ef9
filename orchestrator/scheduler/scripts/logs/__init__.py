"""Readers of the logs that scripts write: each gives the rows that are new since it last read."""

"""The comparisons that a report makes of a study. Its sentences, tables and figures show these."""

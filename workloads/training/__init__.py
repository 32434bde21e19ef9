"""The parts of a `classify` trial, each with one job."""

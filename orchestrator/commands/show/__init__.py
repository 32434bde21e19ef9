"""`orch show`: one trial, with its parameters, metrics and files."""

"""What `orch data get` does: where datasets are published, and how they are installed."""

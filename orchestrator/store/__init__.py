"""Everything that outlives a run. docs/store.md is the format's reference."""

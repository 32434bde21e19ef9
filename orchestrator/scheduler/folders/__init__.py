"""A trial's own folder."""

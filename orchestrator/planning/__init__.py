"""A grid set against the store: what is missing, in what order, and at what cost."""

"""What runs next, on what share of a node, and for how long. Nothing here uses Ray."""

"""One module for each kind of view: a function from a `Scene` to a `Sheet`."""

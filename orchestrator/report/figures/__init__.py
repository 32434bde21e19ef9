"""One module for each kind of view that is drawn: a function from a `Scene` to a `Sheet`."""

"""One module for each kind of view that is a table: a function from a `Scene` to a `Sheet`."""

"""The files that a result depends on, and whether they still are as its trial read them."""

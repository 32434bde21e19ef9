"""Functions that no worker could import, such as a notebook's, and so are sent by value."""

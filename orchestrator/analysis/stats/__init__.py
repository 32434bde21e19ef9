"""Functions of arrays. Most take a `Sample`, and NaN is a seed without a finite value."""

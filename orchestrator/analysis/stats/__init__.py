"""Functions of arrays. The last axis is the seed, and NaN is a seed without a finite value."""

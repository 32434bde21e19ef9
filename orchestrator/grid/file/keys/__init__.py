"""The grid keys whose values have a syntax of their own."""

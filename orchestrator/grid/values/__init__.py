"""The values that a grid can hold, and their conversion to a workload's types."""

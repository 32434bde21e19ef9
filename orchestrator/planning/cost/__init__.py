"""What a grid's missing trials will cost, from stored timings and short probes."""

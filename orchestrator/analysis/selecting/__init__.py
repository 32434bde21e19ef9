"""Model selection: which step, and which draw or listed value, stands for each seed."""

"""This machine's NVIDIA GPUs: who computes on them, and which one a worker gets."""

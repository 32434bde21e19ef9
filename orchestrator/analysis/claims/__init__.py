"""Statements about many groups at once: the best of them, axes' effects, and averages."""

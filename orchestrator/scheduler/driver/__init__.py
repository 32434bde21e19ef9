"""The submit's side of a run: its loop, its pool of actors, and what it records."""

"""Runs trials on Ray actors. `driver` is the loop that joins the other parts."""

"""Readers that turn what a script writes into rows. `metric_log` decides what the rows mean."""

"""Checks and warnings that need a grid's cells or its workload."""

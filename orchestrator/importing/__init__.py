"""Reads results from elsewhere as a grid: a CSV file of runs, or a DomainBed sweep."""

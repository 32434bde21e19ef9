"""Finds out which files and packages a trial used."""

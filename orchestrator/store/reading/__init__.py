"""From the store's tables to a grid's results and curves."""

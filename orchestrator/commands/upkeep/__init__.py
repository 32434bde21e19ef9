"""The commands that list a store, add results to it, hand them over and remove them."""

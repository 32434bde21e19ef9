"""The files on a node through which a busy worker is watched, and its death is explained."""

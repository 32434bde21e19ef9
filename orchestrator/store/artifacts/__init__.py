"""What trials leave beside their results: checkpoints, kept models and folders."""

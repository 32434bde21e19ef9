"""The folders that trials write to: their own, and the working folder that they share."""

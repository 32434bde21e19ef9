"""What `classify` tells the planner and the report without training anything."""

"""Looking after a store: what it holds, and removing, merging and handing over results."""

"""The datasets that ship with orch, each a `Dataset` that `registry.py` names."""

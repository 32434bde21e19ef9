"""What runs inside each Python of a trial, which imports a copy of this package.

So it imports nothing else of orch, and runs on older Pythons too. It runs at each `open` and each
import, so it works on text: `pathlib` would take several times as long.
"""

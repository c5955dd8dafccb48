"""The driver's side of a run: the loop in `loop.py`, and its steps."""

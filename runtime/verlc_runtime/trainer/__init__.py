"""The steps of an iteration, which `loop.py` takes in order."""

"""Calling reward functions, and the ones that ship with verlc. Nothing here loads torch."""

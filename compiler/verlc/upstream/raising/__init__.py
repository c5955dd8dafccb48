"""Turning a recipe into an upstream job: the parts that every dialect shares."""

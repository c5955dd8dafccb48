"""Turning an upstream config into a recipe: the parts that every dialect shares."""

"""Turning what `verlc train` was given (a recipe, an upstream job or flags) into one recipe."""

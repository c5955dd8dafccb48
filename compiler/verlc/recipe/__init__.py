"""The recipe, and reading and writing it."""

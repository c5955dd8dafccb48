"""The runtime that trains a recipe. Importing this package loads no torch."""

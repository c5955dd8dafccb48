"""Training from flags: they compile to the same recipe as a file does, and a guard checks the loss first."""

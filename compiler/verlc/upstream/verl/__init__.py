"""verl's dialect."""

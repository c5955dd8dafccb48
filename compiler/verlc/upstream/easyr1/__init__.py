"""EasyR1's dialect."""

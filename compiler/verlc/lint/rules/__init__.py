"""The checks, with each rule beside the code that finds it."""

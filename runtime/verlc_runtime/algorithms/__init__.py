"""The maths, as pure functions. Token tensors have the shape (sequences, response tokens)."""

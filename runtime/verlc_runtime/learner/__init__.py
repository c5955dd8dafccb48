"""What owns the weights: it measures exchanges with them, samples from them and updates them."""

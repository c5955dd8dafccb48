"""Writing jobs back out for upstream."""

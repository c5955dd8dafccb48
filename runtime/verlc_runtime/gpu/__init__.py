"""Faster ways to do the same work on CUDA. Each is tried before it is used."""

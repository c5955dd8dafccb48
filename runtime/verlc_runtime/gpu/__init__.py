"""Kernels and CUDA graphs. `learner.fast_paths` checks each before it is used."""

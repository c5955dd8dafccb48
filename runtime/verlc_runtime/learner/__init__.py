"""The learner owns the weights: it computes log-probabilities and values, samples, and takes optimiser steps."""

"""Upstream's example scripts as a test set: manifests of their verdicts, and a report on them."""

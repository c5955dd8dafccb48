"""Upstream's example scripts as a yardstick: manifests of their verdicts, and a report on them."""

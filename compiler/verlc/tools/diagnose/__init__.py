"""Mapping a failed job's log to its cause and the overrides that fix it."""

"""Explaining a rule, or a key of upstream."""

"""Lints public repositories, and shows how the findings differ from the recorded ones."""

"""Reading upstream YAML, and the words that Hydra takes."""

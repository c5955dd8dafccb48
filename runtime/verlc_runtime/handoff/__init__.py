"""Taking the weights and the data out of a finished run. Only `merging` loads torch."""

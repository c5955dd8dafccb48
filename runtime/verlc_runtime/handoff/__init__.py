"""Taking the weights and the data out of a run. A plain copy of final weights loads no torch."""

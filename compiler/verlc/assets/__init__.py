"""The files that a job names: model folders, data files and the hub's cache."""

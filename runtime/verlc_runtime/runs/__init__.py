"""The run folder: its records, its writer and its reader. Nothing here loads torch."""

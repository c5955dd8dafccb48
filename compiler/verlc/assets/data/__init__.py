"""What the compiler and the runtime both know of data files: their splits, their text formats and their columns."""

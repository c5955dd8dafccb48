"""What verlc knows of verl and EasyR1: their releases, and a dialect for each system."""

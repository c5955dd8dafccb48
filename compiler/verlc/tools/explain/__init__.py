"""What `verlc rules` and `verlc explain` know: the rules with their pages, and the keys with their meanings."""

"""Loading a stock transformers model, and running it on packed rows."""

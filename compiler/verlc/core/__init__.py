"""What every other package needs: source text, diagnostics, unknown values, secrets, errors and files."""

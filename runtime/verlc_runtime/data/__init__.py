"""From files to tokenised prompts. Nothing here loads torch."""

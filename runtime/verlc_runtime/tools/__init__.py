"""Tools and environments, which reply to the policy. The user's code runs in host processes, never in the trainer."""

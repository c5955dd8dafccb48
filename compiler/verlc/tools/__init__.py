"""The work behind each verb. A tool returns a typed result and prints nothing."""

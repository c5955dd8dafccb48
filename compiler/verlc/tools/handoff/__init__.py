"""Bundles that carry a finished run to verl or EasyR1: writing the job, and checking it on arrival."""

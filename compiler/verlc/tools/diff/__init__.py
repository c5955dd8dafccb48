"""Two jobs compared by what they mean, whichever system or release each was written for."""

from verlc.tools.diff.comparison import JobComparison, JobDifference, compare

__all__ = ["JobComparison", "JobDifference", "compare"]

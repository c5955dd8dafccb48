"""Two jobs compared by what they mean, whichever system or release each was written for."""

from verlc.tools.diff.comparison import Comparison, Difference, compare
from verlc.tools.diff.sides import Side, side_of_job, side_of_recipe

__all__ = ["Comparison", "Difference", "Side", "compare", "side_of_job", "side_of_recipe"]

"""# forwarded"""

from verlc.tools.plan.planned_job import learned_micro_batches as cuts_in_the_maths

__all__ = ["cuts_in_the_maths"]

"""# forwarded"""

from verlc.tools.plan.planned_job import PlannedJob as Subject

__all__ = ["Subject"]

"""The two results of `verlc train`, which come from the runtime and from `plan`."""

from verlc.tools.plan.dry_run import DryRun
from verlc_runtime.runs.summary import RunSummary

SCHEMAS = {"train": ("A finished run, or with --dry-run, its plan", RunSummary, DryRun)}

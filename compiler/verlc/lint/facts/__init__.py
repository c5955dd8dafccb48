"""What a condition can read besides the config: `hf.*`, `job.*`, `env.*` and `version.*`.

A `job` fact is a function of the same name in one of these modules. Most jobs need none, so each loads on first use.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module

from verlc.assets.reading import CannotTellError, DamagedFileError
from verlc.lint.errors import UndecidableError
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.view import Fact, View
from verlc.upstream.config import Config

_MODULES = {
    "model": "moe experts vision linear_attention remote_code quantized architecture added_by_fork embedding_megabytes "
    "tensor_megabytes teacher_vocabulary",
    "template": "has_template template_tools template_thinking_switch template_refuses_system tool_format "
    "template_thinks_last template_needs_question",
    "data": "has_data rows columns roles has_thinking",
    "launch": "processes",
    "checkpoint": "resume_step",
}
JOB_FACTS = {name: module for module, names in _MODULES.items() for name in names.split()}


def find(view: View, path: str) -> Fact | None:
    """None if it is unknown. A damaged file is another rule's to report."""
    try:
        return _source(path)(_local_job(view.config))
    except (UndecidableError, CannotTellError, DamagedFileError, OSError):
        return None


@lru_cache(maxsize=1)
def _local_job(config: Config) -> LocalJob:
    """A job's facts share what it has read."""
    return LocalJob(config)


@cache
def _source(path: str) -> Callable[[LocalJob], Fact]:
    kind, _, name = path.partition(".")
    if kind == "job":
        function: Callable[[LocalJob], Fact] = getattr(import_module(f"{__name__}.{JOB_FACTS[name]}"), name)
        return function
    module = import_module(f"{__name__}.{'model' if kind == 'hf' else kind}")
    return lambda job: module.named(job, name)

"""Evaluates a bash script without running anything, to find the trainer commands that it would start."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from verlc.core.source import Source
from verlc.frontend.launch import Analysis, Environment, Word
from verlc.frontend.shell import likely_path, other_paths, scripts
from verlc.frontend.shell.evaluation import Script
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.values import Value

_follows_other_paths = True


@contextmanager
def likely_path_only() -> Iterator[None]:
    """Within the block, a script is read along its likely path only, since each other path costs an evaluation."""
    global _follows_other_paths
    _follows_other_paths = False
    try:
        yield
    finally:
        _follows_other_paths = True


def read_script(source: Source, arguments: Sequence[Word], environment: Environment, directory: str) -> Analysis:
    """What `bash SOURCE ARGUMENTS...` would launch from `directory`. Raises InputError past a limit."""

    def start(shell: Shell) -> None:
        shell.arguments = [Value(*word) for word in arguments]
        shell.shifted = None if arguments or environment.complete else 0
        scripts.run_source(shell, source)

    return _read(Script(source.name, start, environment, directory, {}))


def read_task(source: Source, arguments: Sequence[Word], environment: Environment, directory: str) -> Analysis | None:
    """What the `run:` block of a SkyPilot task would launch. None for any other YAML."""
    if not re.search(r"(?m)^\ufeff?run *:", source.text):
        return None
    from verlc.frontend.shell import tasks  # It loads the YAML parser.

    if not (found := tasks.tasks_in(source)):
        return None

    def start(shell: Shell) -> None:
        shell.evaluation.analysis.sources[source.name] = source
        shell.arguments = [Value(*word) for word in arguments]
        for task in found:
            tasks.run_task(shell, task, environment)

    on_the_cluster = Environment() if environment.complete else environment
    return _read(Script(source.name, start, on_the_cluster, directory, {}))


def _read(script: Script) -> Analysis:
    likely = likely_path.find_likely_path(script)
    if _follows_other_paths and likely.decisions.branch_points:
        other_paths.Explorer(likely).explore()
    likely.analysis.called.discard(script.name)
    return likely.analysis

"""Evaluates a bash script without running anything, to find the trainer commands that it would start."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from verlc.core.source import Source
from verlc.frontend.launch import Environment, Reading, Word
from verlc.frontend.shell import passes, scripts, sides
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.values import Value

__all__ = ["likely_path_only", "read_script", "read_task"]

_follows_sides = True


@contextmanager
def likely_path_only() -> Iterator[None]:
    """Within the block, a script is read without the other sides of its branches, each of which costs a pass."""
    global _follows_sides
    _follows_sides = False
    try:
        yield
    finally:
        _follows_sides = True


def read_script(source: Source, arguments: Sequence[Word], environment: Environment, directory: str) -> Reading:
    """What `bash SOURCE ARGUMENTS...` would launch from `directory`. Raises InputError past a limit."""

    def start(shell: Shell) -> None:
        shell.arguments = [Value(*word) for word in arguments]
        shell.shifted = None if arguments or environment.complete else 0
        scripts.run_source(shell, source)

    return _read(passes.Script(source.name, start, environment, directory, {}))


def read_task(source: Source, arguments: Sequence[Word], environment: Environment, directory: str) -> Reading | None:
    """What the `run:` block of a SkyPilot task would launch. None for any other YAML."""
    if "run" not in source.text or not re.search(r"(?m)^\ufeff?run *:", source.text):
        return None
    from verlc.frontend.shell import tasks

    if not (found := tasks.tasks_in(source)):
        return None

    def start(shell: Shell) -> None:
        shell.evaluation.reading.sources[source.name] = source
        shell.arguments = [Value(*word) for word in arguments]
        for task in found:
            tasks.run_task(shell, task, environment)

    on_the_cluster = Environment() if environment.complete else environment
    return _read(passes.Script(source.name, start, on_the_cluster, directory, {}))


def _read(script: passes.Script) -> Reading:
    likely = passes.likely_pass(script)
    if _follows_sides:
        sides.add_other_sides(script, likely)
    likely.reading.called.discard(script.name)
    return likely.reading

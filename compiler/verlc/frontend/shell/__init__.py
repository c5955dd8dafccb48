"""Evaluates a bash script without running anything, to find the trainer commands that it would start."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.frontend.launch import Analysis, Environment, Word
from verlc.frontend.shell import likely_path, other_paths, scripts
from verlc.frontend.shell.evaluation import Script
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.switches import switches_in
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

    script = Script(source.name, start, environment, directory, {})
    analysis = read_paths(script)
    if not environment.complete and _follows_other_paths and (switches := switches_in(source, analysis)):
        with suppress(InputError):
            return read_paths(script._replace(switches=switches))
    return analysis


def read_paths(script: Script) -> Analysis:
    """Evaluates the likely path, and then the others."""
    likely = likely_path.find_likely_path(script)
    if _follows_other_paths and likely.decisions.branch_points:
        other_paths.Explorer(likely).explore()
    likely.analysis.called.discard(script.name)
    return likely.analysis

"""What a scheduler's YAML, a Python launcher, a Makefile or a Dockerfile would launch."""

from collections.abc import Callable, Sequence
from functools import partial

from verlc.core.source import Source
from verlc.frontend.embedded import Kind, is_launcher
from verlc.frontend.embedded.located import of_source
from verlc.frontend.launch import Analysis, Environment, Launch, Word
from verlc.frontend.shell import read_paths, unchecked
from verlc.frontend.shell.evaluation import Script
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.values import Value


def read_embedded(
    kind: Kind, source: Source, arguments: Sequence[Word], environment: Environment, directory: str
) -> Analysis:
    """Raises InputError past a limit. Each reader is loaded only when it is needed."""

    def read(run: Callable[[Shell], object], variables: Environment = environment) -> Analysis:
        def start(shell: Shell) -> None:
            shell.evaluation.analysis.sources[source.name] = source
            shell.arguments = [Value(*word) for word in arguments]
            shell.shifted = 0 if kind == "python" and not arguments else None
            run(shell)
            shell.evaluation.analysis.launches[:] = _distinct(shell.evaluation.analysis.launches)

        return read_paths(Script(source.name, start, variables, directory, {}))

    # A task or an image runs on another machine, which has none of this process's variables.
    elsewhere = Environment() if environment.complete else environment
    if kind == "yaml":
        from verlc.frontend.embedded.tasks import TaskFile

        return read(partial(TaskFile(of_source(source), source.name).run, given=environment), elsewhere)
    if kind == "dockerfile":
        from verlc.frontend.embedded.dockerfile import run_dockerfile

        return read(partial(run_dockerfile, source=source, given=environment), elsewhere)
    if kind == "makefile":
        from verlc.frontend.embedded.make import run_makefile

        return read(lambda shell: run_makefile(shell, source, shell.arguments, every_target=True))
    return _read_python(source, read, has_arguments=bool(arguments))


def _read_python(
    source: Source, read: Callable[[Callable[[Shell], object]], Analysis], *, has_arguments: bool
) -> Analysis:
    from verlc.frontend.embedded.python import run_python, unreached

    analysis = read(lambda shell: run_python(shell, source, shell.arguments, ()))
    if has_arguments or not is_launcher(source.text):
        return analysis
    missed, functions = unreached(source, launches=bool(analysis.launches or analysis.alternatives))
    if functions:
        analysis = read(lambda shell: run_python(shell, source, shell.arguments, functions))
        missed, _ = unreached(source, launches=bool(analysis.launches or analysis.alternatives))
    message = "verlc could not follow the code to this trainer command, so it went unchecked"
    remedy = "give the arguments that lead here after `--`, or lint the command that it prints"
    analysis.diagnostics += [unchecked.UNCHECKED.at(position, message, help=remedy) for position in missed]
    return analysis


def _distinct(launches: list[Launch]) -> list[Launch]:
    """Several targets or steps may reach one command."""
    return list({(launch.position, launch.words, launch.directory): launch for launch in launches}.values())

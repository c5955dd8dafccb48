"""A compiler for RL post-training configs. The public Python names are those in `__all__`."""

import os
from collections.abc import Sequence

from verlc.core.caching import start_run
from verlc.core.diagnostics import Diagnostic
from verlc.core.errors import InputError, VerlcError

__version__ = "0.1.0"
__all__ = ["Diagnostic", "VerlcError", "__version__", "check_arguments"]


def check_arguments(
    arguments: Sequence[str], *, module: str | None = None, profile: str | None = None
) -> list[Diagnostic]:
    """What `verlc lint` finds in the arguments that a Python launcher is about to give a trainer.

    `arguments` are the words after the module, or a whole `python -m MODULE ...` command. Without `module` the keys
    choose between verl's and EasyR1's trainer, and without `profile` the release is detected from the working
    directory. A fault in the arguments is returned, with its `line` counting them from 1; wrong use raises VerlcError.
    """
    from verlc.frontend.launch import Environment
    from verlc.lint.job import load_job

    if isinstance(arguments, str | bytes):
        raise InputError("the arguments are one string", "pass a list of words, such as `shlex.split(command)`")
    start_run()
    words = [str(word) for word in arguments]
    if "-m" in words[1:-1] and "python" in os.path.basename(words[0]) and "=" not in words[0]:  # noqa: PTH119
        start = words.index("-m") + 2
        module, words = module or words[start - 1], words[start:]
    return load_job(None, words, profile=profile, environment=Environment(dict(os.environ)), module=module).diagnostics

"""`verlc lint` as a commit hook calls it, without click, whose import would be an eighth of the run.

Any other option, and any mistake in these, is left to the full command in `lint.py`.
"""

import os
import sys
from collections.abc import Sequence
from functools import partial
from io import TextIOWrapper

from verlc.cli.lint_report import print_report
from verlc.core.errors import VerlcError
from verlc.frontend.launch import Environment
from verlc.lint.job import load_job
from verlc.lint.runner import Selection, sweep
from verlc.upstream.profiles import profile_ids


def run(arguments: Sequence[str]) -> int | None:
    """The exit status, or None if nothing was printed and the full command has to take over."""
    inputs, flags, variables, profile = [], set(), {}, None
    words = iter(arguments)
    for word in words:
        if word in ("--strict", "--only-jobs"):
            flags.add(word)
        elif word == "--profile":
            if (profile := next(words, "")) not in profile_ids():
                return None
        elif word == "--env":
            name, equals, variables[name] = next(words, "").partition("=")
            if not (equals and name.isascii() and name.isidentifier()):
                return None
        elif not word.startswith("-") and (os.path.isfile(word) or os.path.isdir(word)):
            inputs.append(word)
        else:
            return None
    selection = Selection(strict="--strict" in flags, only_jobs="--only-jobs" in flags)
    try:
        result = sweep(inputs, partial(load_job, profile=profile, environment=Environment(variables)), selection)
    except (VerlcError, OSError):
        return None
    if result.unreadable:
        return None
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print_report(result, verbose=False, unsafe=False)
    return int(result.fails)

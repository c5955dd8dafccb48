import json
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from tests import ORACLE
from tests.compiler.upstream.lower.jobs import write_inputs


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)
    Path("reward.py").write_text("def compute_score(*rows, **keywords):\n    return 1.0\n")
    return tmp_path


@pytest.fixture(scope="session")
def verl_verdict(verl_release):
    """What Hydra and a release's own start-up checks say of a list of words."""
    with ExitStack() as running:

        @cache
        def oracle(profile):
            command = [sys.executable, "-B", ORACLE, verl_release(profile.removeprefix("verl-"))]
            return running.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )

        def verdict(profile, words):
            print(json.dumps(words), file=oracle(profile).stdin, flush=True)
            return json.loads(oracle(profile).stdout.readline())

        yield verdict

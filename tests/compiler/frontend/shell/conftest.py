import subprocess

import pytest

from tests.compiler.frontend.shell.harness import BASH


@pytest.fixture(scope="session")
def modern_bash():
    """The reader follows bash 5.2, which gave `&` a meaning in replacements."""
    probe = "(( BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 502 ))"
    if not BASH or subprocess.run([BASH, "-c", probe]).returncode:
        pytest.skip("needs bash 5.2 or later")

"""`verlc lint` stays fast by importing little."""

import subprocess
import sys

from tests.compiler.cli.jobs import write_script


def test_lint_loads_no_heavy_library_and_no_tool(verlc):
    command = [sys.executable, "-X", "importtime", "-m", "verlc", "lint", "--profile", "verl-0.9.0", write_script()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "verlc.lint.job" in loaded
    assert loaded.isdisjoint({"pydantic", "hydra", "omegaconf", "jinja2", "yaml", "verlc.tools", "verlc.recipe"})

import os

import pytest


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """Puts a `python3` on the path that only notes its words after the module. Gives a function that reads them."""
    (folder := tmp_path / "bin").mkdir()
    log = tmp_path / "launches"
    (folder / "python3").write_text(f"#!/bin/sh\nshift 2\nprintf '%s\\0' \"$@\" @end >> '{log}'\n")
    (folder / "python3").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return lambda: [launch.split("\0")[:-1] for launch in log.read_text().split("@end\0")[:-1]]

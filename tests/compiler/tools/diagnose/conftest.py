import json
from pathlib import Path

import pytest


@pytest.fixture
def diagnose(verlc):
    """Diagnoses a log made of these pieces, and gives the JSON document."""

    def run(*pieces, options=()):
        Path("job.log").write_bytes(b"".join((p if isinstance(p, bytes) else p.encode()) + b"\n" for p in pieces))
        result = verlc("diagnose", "job.log", "--json", *options)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run

import json
from pathlib import Path

import pytest

from tests.compiler.tools.diagnose.logs import VERL_JOB, trace
from verlc.core.files import parse_toml

REPORTS = parse_toml(Path(__file__).with_name("reports.toml").read_text())


@pytest.mark.parametrize("number", REPORTS)
def test_a_public_report_is_explained(diagnose, number):
    case = REPORTS[number]
    frames = ["verl/trainer/main_ppo.py:main", *case.get("frames", ())]
    log = trace(case["error"], *frames, statement=case.get("statement", "go_on()")) if frames[1:] else case["error"]
    job = VERL_JOB if case["profile"].startswith("verl") else []
    report = diagnose(log, options=["--profile", case["profile"], "--", *job, *case.get("job", ())])
    assert report["recognised"]
    said = json.dumps([report["findings"][0][part] for part in ("title", "cause", "help", "overrides", "lint")]).lower()
    for wanted in filter(None, [case.get("keys"), case["words"]]):
        assert any(text in said for text in wanted), said

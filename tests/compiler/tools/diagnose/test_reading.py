import gzip
import json
import lzma
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compiler.tools.diagnose.failures import FAILURES
from tests.compiler.tools.diagnose.logs import DIED, OOM, TIMEOUT, VERL_JOB, from_actor, step, trace
from verlc.cli.diagnose import text_lines
from verlc.core.results import jsonable
from verlc.tools.diagnose import diagnosis, stream
from verlc.tools.diagnose.scan import scan
from verlc.tools.diagnose.settings import from_log

LOG = "\n".join([step(11), from_actor(FAILURES["gpu-memory-actor-update"]), TIMEOUT, DIED, ""])
KEY = "0123456789abcdef" * 2 + "a1b2c3d4"


def read(verlc, data):
    Path("job.log").write_bytes(data)
    return json.loads(verlc("diagnose", "job.log", "--json").stdout)


def test_what_the_user_sees(verlc):
    Path("job.log").write_text(LOG)
    result = verlc("diagnose", "job.log", "--profile", "verl-0.9.0", "--", *VERL_JOB)
    assert result.stdout.startswith("cause[gpu-memory-actor-update]")
    assert "ppo_micro_batch_size_per_gpu=4  # now 8; a smaller micro-batch, which still divides\n" in result.stdout


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress(LOG.encode()),
        gzip.compress(LOG[:99].encode()) + gzip.compress(LOG[99:].encode()),
        LOG.replace("\n", "\r\n").encode("utf-8-sig"),
        LOG.encode("utf-16"),
        LOG.encode().replace(b"go_on", b"\xff\xfe\x00"),
        LOG.rstrip().encode(),
        LOG.replace("\x1b[36m(W", "\rTraining:  10%|#  | 1/10 [00:01<00:09]\r\x1b[36m(W").encode(),
        LOG.replace("\x1b[36m(W", "Training:  10%|#  | 1/10 [00:01<00:09]\x1b[36m(W").encode(),
        "".join(f"2025-01-01T10:00:00.123Z {line}\n" for line in LOG.splitlines()).encode(),
    ],
    ids=["gzip", "gzip-members", "crlf-bom", "utf-16", "invalid", "no-newline", "bar", "open-bar", "timestamps"],
)
def test_however_it_was_saved(verlc, saved):
    assert read(verlc, saved) == read(verlc, LOG.encode())


def test_standard_input():
    command = [sys.executable, "-m", "verlc", "diagnose", "-"]
    done = subprocess.run(command, input=gzip.compress(LOG.encode()), capture_output=True, check=True)
    assert b"--> stdin:9" in done.stdout


def test_a_gzip_that_breaks_off_gives_what_it_has(verlc):
    document = read(verlc, gzip.compress(LOG.encode())[:-12])
    assert (document["cut_short"], document["findings"][0]["id"]) == (True, "gpu-memory-actor-update")


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "No such file"), (".", "directory"), ("log.xz", "xz"), ("log.gz", "damaged")]
)
def test_an_unreadable_log(verlc, name, cause):
    Path("log.xz").write_bytes(lzma.compress(b"x"))
    Path("log.gz").write_bytes(b"\x1f\x8bnot gzip at all")
    result = verlc("diagnose", name)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_nothing_recognised_shows_the_last_exception(verlc):
    Path("job.log").write_text(trace("ValueError: first", "a") + "\n" + trace("KeyError: 'mine'", "my.py:score"))
    result = verlc("diagnose", "job.log")
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "nothing recognised in job.log, read to line 10",
        "last exception: job.log:10",
        "   | KeyError: 'mine'",
        "   | raised in /env/my.py:score",
    ]


def test_an_empty_log(verlc):
    assert (read(verlc, b"")["lines"], verlc("diagnose", "job.log").exit_code) == (0, 0)


@pytest.mark.parametrize("form", [[], ["--json"]])
@pytest.mark.parametrize(
    "log",
    [
        f"UsageError: api_key not configured, api_key={KEY} \x1b]0;title\x07",
        f"+ export WANDB_API_KEY={KEY}\n+ python3 -m verl.trainer.main_ppo a=1\nUsageError: API key must be, not {KEY}",
        f"KeyError: {'x' * 190} hf_{'aB3' * 12}",
    ],
)
def test_secrets_and_control_characters_stay_out(verlc, log, form):
    Path("job.log").write_text(log)
    shown = verlc("diagnose", "job.log", *form).stdout
    assert "********" in shown
    assert not any(text in shown for text in (KEY[:10], "aB3aB3", "\x1b", "\x07"))


@pytest.mark.parametrize("shift", range(0, 700, 37))
def test_a_chunks_edge_changes_nothing(verlc, monkeypatch, shift):
    data = b"x" * (3400 + shift) + b"\n" + LOG.encode() + b"y\n" * 4000
    whole = read(verlc, data)
    monkeypatch.setattr(stream, "CHUNK", 1024)
    monkeypatch.setattr(stream, "CONTEXT", 1024)
    assert read(verlc, data) == whole


def test_memory_is_bounded_even_for_one_huge_line(tmp_path):
    with (tmp_path / "job.log").open("wb") as file:
        file.writelines([b"0.123, " * 150_000] * 48)
        file.write(f"{OOM} {'z' * 100_000}\n".encode())
    tracemalloc.start()
    found = scan(stream.Log(str(tmp_path / "job.log")).windows())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    (finding,) = jsonable(diagnosis.diagnose("job.log", found, None).findings)
    assert (finding["line"], finding["count"]) == (1, 1)
    assert "CUDA out of memory" in finding["excerpt"]
    assert len(finding["excerpt"]) < 250
    assert peak < 36 << 20


PIECES = [*FAILURES.values(), "\n", "\r", "{'actor_rollout_ref': ", '  "data": {', "}", "'", "step:1 - ", "Step 2\n"]
ECHOES = ["\n+ python3 -m verl.trainer.main_ppo ", "\nError executing job with overrides: ", "['a=1']", "data.seed=["]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PIECES).map(str.encode) | st.sampled_from(ECHOES).map(str.encode) | st.binary()))
def test_any_bytes_give_a_report(pieces):
    data = b"".join(pieces)
    found = scan([stream.Window(data, 0, len(data))])
    result = diagnosis.diagnose("job.log", found, from_log(found, None))
    document = jsonable(result)
    assert all(
        1 <= each["line"] <= document["lines"] and each["excerpt"].isprintable() for each in document["findings"]
    )
    assert list(text_lines(result))

import re
import subprocess
import sys
import traceback

import pytest

from tests.compiler.tools.diagnose.failures import FAILURES
from tests.compiler.tools.diagnose.logs import (
    DIED,
    OOM,
    TIMEOUT,
    VERL_JOB,
    from_actor,
    printed_config,
    step,
    trace,
)
from verlc.tools.diagnose import diagnosis
from verlc.tools.diagnose.scan import scan
from verlc.tools.diagnose.signatures import signatures
from verlc.tools.diagnose.stream import Window

HYDRA_APP = """
import sys, hydra
hydra.main(config_path=sys.argv.pop(1), config_name="ppo_trainer", version_base=None)(
    lambda config: config.actor_rollout_ref.rollout.name
)()
"""


def ids(report):
    return [(finding["id"], finding["role"]) for finding in report["findings"]]


def test_every_signature_has_a_failure():
    assert sorted(signature.id for signature in signatures()) == sorted(FAILURES)


@pytest.mark.parametrize("dress", [str, from_actor], ids=["plain", "ray"])
def test_each_failure_is_recognised(dress):
    found = {}
    for name, failure in FAILURES.items():
        log = f"starting\n{dress(failure)}\nbye\n".encode()
        report = diagnosis.diagnose("job.log", scan([Window(log, 0, len(log))]), None)
        found[name] = [(each.id, each.role, report.lines - each.line) for each in report.findings]
    assert found == {name: [(name, "root", 1)] for name in FAILURES}


@pytest.mark.parametrize("release", ["0.4.1", "0.5.0", "0.9.0"])
def test_fragments_are_in_the_upstream_files_that_they_cite(verl_release, release):
    cited = [each for each in signatures() if each.source.startswith(f"verl-{release}: verl/")]
    assert cited
    for signature in cited:
        text = (verl_release(release) / signature.source.split()[1]).read_text(encoding="utf-8")
        pattern = signature.frames if signature.like else "|".join(map(re.escape, signature.log))
        assert re.search(pattern, text), signature.id


@pytest.mark.parametrize(
    ("word", "name"),
    [
        ("data.train_batchsize=8", "config-key"),
        ("+data.train_batch_size=8", "config-key"),
        ("data.prompt_key=a=b", "config-syntax"),
        (" ", "config-syntax"),
        ("data.seed=1", "config-value"),
    ],
)
def test_real_hydra_failures(diagnose, verl_source, tmp_path, word, name):
    (tmp_path / "app.py").write_text(HYDRA_APP)
    command = [sys.executable, "app.py", verl_source / "verl/trainer/config", word]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 1
    assert ids(diagnose(done.stderr)) == [(name, "root")]


def test_lint_explains_a_config_failure_from_the_echoed_command(diagnose):
    command = f"+ python3 -m verl.trainer.main_ppo {' '.join(VERL_JOB)} data.train_batchsize=8"
    (finding,) = diagnose(command, "Could not override 'data.train_batchsize'.")["findings"]
    assert "data.train_batch_size" in finding["lint"][0]["help"]


def test_the_phase_comes_from_a_real_traceback(diagnose):
    def update_actor():
        raise RuntimeError("CUDA out of memory.")

    try:
        update_actor()
    except RuntimeError:
        text = traceback.format_exc()
    (finding,) = diagnose(from_actor(text))["findings"]
    assert (finding["id"], finding["count"]) == ("gpu-memory-actor-update", 1)
    assert finding["frame"].endswith(":update_actor")


def test_a_bare_assertion_is_told_by_its_statement(diagnose):
    text = trace("AssertionError", "create_dataloader")
    assert ids(diagnose(text)) == []
    assert ids(diagnose(text.replace("go_on()", "assert len(train_dataloader) >= 1"))) == [("dataset-empty", "root")]


def test_interleaved_ranks_keep_their_own_frames(diagnose):
    failing = from_actor(trace(OOM, "compute_log_prob", "forward"), 1).splitlines()
    other = from_actor(trace("", "save_checkpoint", "barrier"), 2).splitlines()
    mixed = [line for pair in zip([*other, ""], failing, strict=True) for line in pair]
    assert ids(diagnose(*mixed)) == [("gpu-memory-log-prob", "root")]


def test_the_drivers_frames_tell_the_role_of_a_generic_worker(diagnose):
    wrapper = (
        "ray.exceptions.RayTaskError(OutOfMemoryError): \x1b[36mray::WorkerDict.train_mini_batch()\x1b[39m (pid=3)"
    )
    remote = trace(OOM, "train_mini_batch").partition("\n")[2]
    assert ids(diagnose(trace(wrapper, "fit", "_update_critic"), remote)) == [("gpu-memory-critic", "root")]


def test_vllms_own_prefix_is_seen_through(diagnose):
    prefix = "\x1b[1;36m(EngineCore_DP0 pid=9)\x1b[0;0m ERROR 01-01 10:00:00 [core.py:708] "
    engine = "\n".join(prefix + line for line in trace(OOM, "determine_available_memory").splitlines())
    (finding,) = diagnose(from_actor(engine, name="vLLMHttpServer"), FAILURES["vllm-engine-died"])["findings"]
    assert (finding["id"], finding["consequences"][0]["id"]) == ("gpu-memory-engine-start", "vllm-engine-died")


def test_consequences_fold_under_the_cause_whatever_their_order(diagnose):
    repeated = from_actor(OOM + "\x1b[32m [repeated 6x across cluster]\x1b[0m", 5)
    (finding,) = diagnose(TIMEOUT, from_actor(FAILURES["gpu-memory-actor-update"]), repeated, DIED, DIED)["findings"]
    assert (finding["id"], finding["count"]) == ("gpu-memory-actor-update", 7)
    assert [(each["id"], each["count"]) for each in finding["consequences"]] == [
        ("nccl-timeout", 1),
        ("ray-worker-died", 2),
    ]


def test_an_unknown_exception_outranks_the_timeout_that_follows_it(diagnose):
    mine = from_actor(trace("KeyError: 'mine'", "my_function"))
    (finding,) = diagnose(mine, TIMEOUT)["findings"]
    assert (finding["id"], finding["excerpt"]) == ("unrecognised-exception", "KeyError: 'mine'")
    assert ids(diagnose(TIMEOUT, mine)) == [("nccl-timeout", "root")]


def test_what_the_job_outlived_is_not_the_cause(diagnose):
    assert ids(diagnose(OOM, step(1), step(2), TIMEOUT)) == [("nccl-timeout", "root"), ("gpu-memory", "outlived")]
    assert ids(diagnose(step(1), OOM, step(2))) == [("gpu-memory", "root")]
    restarted = diagnose(OOM, "+ python3 -m verl.trainer.main_ppo data.seed=1", FAILURES["wandb-login"])
    assert ids(restarted) == [("wandb-login", "root"), ("gpu-memory", "outlived")]


def test_teardown_after_the_last_step_is_no_cause(diagnose):
    end = from_actor("(\"Final validation metrics: {'acc': 0.5}\")")
    assert ids(diagnose(step(9), end, DIED)) == [("ray-worker-died", "outlived")]
    assert ids(diagnose(step(9), end, FAILURES["disk-full"])) == [("disk-full", "root")]


def test_mentions_and_warnings_trigger_nothing(diagnose):
    report = diagnose(
        "+ grep 'RuntimeError: CUDA out of memory' last.log",
        printed_config("verl-0.9.0", [*VERL_JOB, "trainer.experiment_name='Error: CUDA out of memory'"]),
        from_actor("WARNING 01-01 10:00:00 [cuda.py:3] ImportError('libcuda.so.1: cannot open shared object file')"),
        from_actor("/env/a.py:3: UserWarning: ImportError: x.so: undefined symbol: y"),
        from_actor("[response] You will see RuntimeError: CUDA out of memory"),
        '    raise ValueError("No available memory for the cache blocks. "',
        '    if full: fail(RuntimeError("CUDA out of memory"))',
        "ray.exceptions.RayTaskError(ConfigKeyError): ray::TaskRunner.run() (pid=3)",
        "I am expecting CUDA out of memory here",
    )
    assert (report["findings"], report["recognised"], report["last_exception"]) == ([], False, None)


def test_a_cause_at_the_end_of_a_long_message_keeps_its_phase(diagnose):
    message = "RuntimeError: NCCL error in: a.cpp:7, unhandled cuda error\nLast error:\nCuda failure 2 'out of memory'"
    assert ids(diagnose(trace(message, "update_actor", "backward"))) == [("gpu-memory-actor-update", "root")]

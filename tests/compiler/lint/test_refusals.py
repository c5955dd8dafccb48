"""Each record of what the workers and the other entry points refuse can fire, in each release that has it."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

from tests.compiler.lint.refusals import SHORT, VERSIONS, as_of, job
from verlc.core.files import read_bundled
from verlc.lint.checks import check
from verlc.lint.expression import expressions
from verlc.lint.fault_table import KINDS, checks_in, fault_table
from verlc.lint.job import load_job
from verlc.upstream.profiles import load_profile
from verlc.upstream.profiles.inherit import extend

FILES = ("correction", "entry_points", "megatron", "reward_servers", "rollout", "separate_rollout", "sft", "workers")


def entries_of(groups):
    return {
        f"{name}.{id}": entry
        for name, group in groups.items()
        for kind in KINDS
        for id, entry in zip(group.get(kind, ()), checks_in(group, kind), strict=True)
    }


def without_drops(table):
    return {k: without_drops(v) if isinstance(v, dict) else v for k, v in table.items() if k != "drop"}


@cache
def records():
    """By id and then by release, the entries that these files write."""
    folders = [load_profile(f"verl-{version}").folder / "overlay/faults" for version in VERSIONS]
    files = [file for folder in folders for name in FILES if (file := folder / f"{name}.toml").exists()]
    own = {id for file in files for id in entries_of(extend({}, without_drops(read_bundled(file))).get("training", {}))}
    found = defaultdict(dict)
    for version in VERSIONS:
        for id, entry in entries_of(fault_table(load_profile(f"verl-{version}"))["training"]).items():
            if id in own:
                found[id][version] = entry
    return found


@cache
def jobs():
    found = defaultdict(dict)
    for line in Path(__file__).with_name("refusal_jobs.txt").read_text().splitlines():
        if row := re.fullmatch(r"([^#\s]+)  (?:@(\S+) )?(.+)", line):
            found[row[1]][row[2] or VERSIONS[0]] = row[3]
    return found


def is_from(entry, found, profile):
    if "says" in entry:
        return re.match(".*".join(map(re.escape, re.split(r"\{[\w.]+=?\}", entry["says"]))), found.message)
    return found.message.startswith(f"`{found.keys[0]}` ") and expressions(profile).path(entry["key"]) in found.keys[:2]


def test_each_record_has_a_job():
    assert sorted(jobs()) == sorted(records())


@pytest.mark.parametrize("newest", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["newest", "older"])
def test_each_job_gives_its_finding_and_no_other_error(newest, tmp_path):
    wrong = []
    for id, by_version in records().items():
        for version in list(by_version)[-1:] if newest else list(by_version)[:-1]:
            folder = tmp_path / f"{id}-{version}"
            folder.mkdir()
            config = job(as_of(version, jobs()[id]), version, folder)
            findings = check(config)
            own = [found for found in findings if is_from(by_version[version], found, config.profile)]
            if len(own) != 1 or any(found.severity == "error" for found in findings if found not in own):
                wrong.append((id, version, [found.message for found in findings]))
    assert wrong == []


@pytest.mark.parametrize("name", ["DAPO", "ONE_STEP", "ASYNC", "FSDP_SFT", "SFT", "DYNAMIC", "SEPARATE", "JUDGE"])
def test_the_jobs_start_from_sound_ones(name):
    version = min(SHORT[name], key=VERSIONS.index)
    assert check(job(name, version)) == []


@pytest.mark.parametrize(
    ("runner", "codes"),
    [
        ("torchrun --nnodes=1 --nproc_per_node=8", ["batch-size"]),
        ("torchrun --nnodes 2 --nproc-per-node 4", ["batch-size"]),
        ("python -m torch.distributed.run --nproc_per_node=8", ["batch-size"]),
        ("torchrun --standalone --nproc_per_node=4", []),
        ("torchrun --nnodes=$NODES --nproc_per_node=8", []),
        ("torchrun --nproc_per_node=gpu", []),
    ],
)
def test_fine_tuning_counts_the_runners_processes(runner, codes, tmp_path):
    script = tmp_path / "run.sh"
    script.write_text(f"{runner} -m verl.trainer.fsdp_sft_trainer data.micro_batch_size_per_gpu=64\n")
    assert [found.code for found in check(load_job(str(script), profile="verl-0.6.1").only_config())] == codes

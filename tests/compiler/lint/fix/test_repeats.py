"""The work of `--fix` grows in step with the number of times that a fault is repeated."""

import cProfile
import pstats
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import write_script
from verlc.core.caching import start_run
from verlc.lint.fix import fix_all
from verlc.lint.job import load_job
from verlc.lint.runner import Selection, lint_inputs

NAMED = "# verlc: profile=verl-0.9.0\n"
STRAY = "+actor_rollout_ref.actor.zzz"
SCRIPTS = {
    "prefix": lambda n: write_script(*["+trainer.nnodes=1"] * n, before=NAMED),
    "typo": lambda n: write_script(*["trainer.nnode=1"] * n, before=NAMED),
    "removal": lambda n: write_script(*(f"+{STRAY}={at}" for at in range(n)), before=NAMED),
    "assignment": lambda n: write_script(before=NAMED + "X = 1\n" * n),
    "variable": lambda n: write_script(*["trainer.experiment_name=$NAEM"] * n, before=f"{NAMED}NAME=x"),
    "yaml-removal": lambda n: write_config(f"    zzz{at}: 1" for at in range(n)),
}


def write_config(lines):
    head = ["defaults: [ppo_trainer, _self_]", "actor_rollout_ref:", "  actor:", "    ppo_epochs: 1"]
    Path("job.yaml").write_text(NAMED + "\n".join([*head, *lines, ""]))
    return "job.yaml"


def fixed(name):
    start_run()
    return fix_all(lambda: lint_inputs([name], load_job, Selection()), unsafe=True, advice=False)


@pytest.mark.parametrize("fault", SCRIPTS)
def test_twice_the_repeats_take_about_twice_the_calls(fault):
    def calls(repeats):
        with cProfile.Profile() as profile:
            assert fixed(SCRIPTS[fault](repeats)).result.diagnostics == []
        return pstats.Stats(profile).total_calls

    calls(2)  # Loads the profile.
    assert calls(300) < 2.5 * calls(150)


def test_repeats_that_end_a_command_leave_no_backslash():
    path = Path(write_script(before=NAMED))
    clean = path.read_text().replace(' \\\n  "$@"', "")
    path.write_text(clean.rstrip() + f" \\\n  +{STRAY}=1 +{STRAY}=2 \\\n  +{STRAY}=3\necho done\n")
    assert list(fixed("run.sh").texts.values()) == [f"{clean}echo done\n"]

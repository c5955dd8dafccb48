"""Small jobs that start on every release, and what `migrate` makes of them."""

import json
import subprocess
import sys

from tests import ORACLE
from tests.compiler.cli.jobs import VERL_WORDS, write_script

ACTOR, MODEL, ROLLOUT = (f"actor_rollout_ref.{name}" for name in ("actor", "model", "rollout"))
START = "python3 -m verl.trainer.main_ppo"
DYNAMIC = " ".join(VERL_WORDS)
PPO = ["algorithm.adv_estimator=gae", f"{ACTOR}.use_dynamic_bsz=True", f"{ROLLOUT}.name=vllm"]


def fixed_batches(size):
    return [
        *VERL_WORDS[:-1],
        f"{ACTOR}.ppo_micro_batch_size_per_gpu={size}",
        f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu=4",
    ]


class Answer:
    def __init__(self, result):
        self.status, self.document = result.exit_code, json.loads(result.stdout)
        self.argv = self.document.get("argv")
        self.fields = {field["key"]: field for field in self.document.get("fields", ())}

    def fate(self, key):
        return self.fields[key]["class"], self.fields[key]["action"]


def migrate(verlc, source, target, *arguments):
    source, target = (name if name.startswith("easyr1") else f"verl-{name}" for name in (source, target))
    return Answer(verlc("migrate", "--json", "--profile", source, "--to", target, *arguments))


def migrate_words(verlc, source, target, *words, base=VERL_WORDS):
    return migrate(verlc, source, target, write_script(*words, base=base))


def verdicts_of_verl(source, word_lists):
    """What real Hydra and the release's own start-up checks say of each list of words."""
    lines = "".join(json.dumps(words) + "\n" for words in word_lists)
    done = subprocess.run(
        [sys.executable, "-B", ORACLE, source], input=lines, capture_output=True, text=True, check=True
    )
    return [json.loads(line)["error"] for line in done.stdout.splitlines()]

"""A folder with data, a reward and a recipe for a tiny model, and the runs made in it."""

import hashlib
import json
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from safetensors.torch import load_file

from tests.compiler.tools.schemas.documents import run_verlc

QUESTIONS = ["say a", "say b c", "say d e f", "say g", "say h i", "say j a b c d"]
EXACT_LOGS = ("trajectories", "rewards", "advantages")
REWARD = """
def compute_score(data_source, solution_str, ground_truth, extra_info, weight=1.0):
    return weight * (sum(map(ord, solution_str)) % 17) / 17

def share_of_a(data_source, solution_str, ground_truth, extra_info):
    return solution_str.split().count("a") / 6

def ends_with_a(data_source, solution_str, ground_truth, extra_info):
    return float(solution_str.endswith(("a", "b")))

def detailed(data_source, solution_str, ground_truth, extra_info):
    words = solution_str.split()
    return {"score": sum(map(ord, solution_str)) % 17 / 17, "acc": "a" in words, "words": len(words)}

def overall(inputs):
    return [{"overall": one["response_length"] / 6 + len(one["ground_truth"])} for one in inputs]
"""


def verl_row(question, **changes):
    prompt = [{"role": "user", "content": question}]
    return {"data_source": "tiny", "prompt": prompt, "reward_model": {"ground_truth": "a"}, **changes}


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(path)


@dataclass
class Run:
    folder: Path

    def log(self, name):
        return [json.loads(line) for line in (self.folder / f"{name}.jsonl").read_text().splitlines()]

    def column(self, name, field):
        return [record[field] for record in self.log(name)]

    def metric(self, name):
        return [metrics.get(name) for metrics in self.column("metrics", "metrics")]

    @property
    def manifest(self):
        return json.loads((self.folder / "manifest.json").read_text())

    @property
    def final(self):
        return self.folder / "checkpoints" / "final"

    @property
    def weights(self):
        (file,) = self.final.glob("*.safetensors")
        return load_file(file)

    def outcome(self):
        """All that a replay must repeat exactly."""
        files = [*self.final.rglob("*.safetensors"), *(self.folder / f"{log}.jsonl" for log in EXACT_LOGS)]
        updates = [event["details"] for event in self.log("events") if "update" in event["event"]]
        validations = [(record["iteration"], record["samples"]) for record in self.log("validations")]
        digests = {str(file.relative_to(self.folder)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
        return digests, updates, validations, self.column("metrics", "iteration"), self.manifest["status"]


class Workspace:
    def __init__(self, folder, model):
        self.folder = folder
        self.model = model
        rows = [
            verl_row(question, problem=question, other=[{"role": "user", "content": "j"}], answer="a", long="a" * n)
            for n, question in enumerate(QUESTIONS, start=1)
        ]
        write_jsonl(folder / "rows.jsonl", rows)
        (folder / "reward.py").write_text(REWARD)
        recipe = {
            "recipe_format": 1,
            "model": {"path": str(model)},
            "data": {"train": ["rows.jsonl"]},
            "sampling": {"samples_per_prompt": 3, "max_response_tokens": 6},
            "reward": {"function": "reward.py:compute_score"},
            # A wide `eps` keeps Adam from blowing rounding noise up to whole steps.
            "optimizer": {"lr": 0.02, "eps": 1e-3},
            "schedule": {"prompts_per_iteration": 3, "prompts_per_update": 2},
            "placement": {"device": "cpu"},
        }
        (folder / "recipe.yaml").write_text("# a tiny job\n" + yaml.safe_dump(recipe))

    @contextmanager
    def entered(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            yield

    def invoke(self, *settings, options=()):
        words = ["train", "recipe.yaml", *map(str, options), *(f"--set={setting}" for setting in settings)]
        with self.entered():
            return run_verlc(*words)

    def train(self, *settings):
        result = self.invoke(*settings, options=["--json"])
        assert result.exit_code == 0, result.stderr
        return Run(self.folder / json.loads(result.stdout)["path"])

    def run(self, run_id):
        return Run(self.folder / "runs" / run_id)

    def refusal(self, *settings, options=()):
        """The message of a run that must fail before it starts."""
        result = self.invoke(*settings, options=options)
        assert result.exit_code in (1, 2)
        assert not (self.folder / "runs").exists()
        return result.stderr

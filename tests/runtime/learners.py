"""Driving a learner without the loop, on the workspace's recipe."""

import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file

from tests.runtime.models.test_packing import some_sequences
from verlc.recipe.load import load_recipe
from verlc_runtime.algorithms.losses import Totals
from verlc_runtime.learner.protocol import Experience
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.learner.worker import Worker
from verlc_runtime.models.packing import Context

CPU = torch.device("cpu")


def make_worker(*settings, ranks=lambda placement: Ranks(CPU)):
    recipe = load_recipe("recipe.yaml", ["placement.precision=float32", *settings])
    return Worker(recipe, ranks(recipe.placement), 16, False)


def experiences_for(role):
    generator, sequences = torch.Generator().manual_seed(0), some_sequences()
    contexts = {prompt: Context(prompt) for prompt, _ in sequences}
    names = ("old_values", "returns") if role == "critic" else ("advantages", "reference_logprobs")
    return [
        Experience(
            (contexts[prompt], response),
            {name: torch.randn(len(response), generator=generator) for name in names}
            | {"mask": torch.ones(len(response), dtype=torch.bool)},
        )
        for prompt, response in sequences
    ]


def update(learner, role="actor", lr=0.02):
    return learner.update(role, experiences_for(role), Totals(30, 8, 7), lr)


def trained_weights(learner):
    with tempfile.TemporaryDirectory() as folder:
        learner.save_weights(Path(folder))
        files = {str(file.parent.relative_to(folder)): load_file(file) for file in Path(folder).rglob("*.safetensors")}
        return {
            f"{place}/{name}".removeprefix("./"): weight.clone()
            for place, weights in files.items()
            for name, weight in weights.items()
        }

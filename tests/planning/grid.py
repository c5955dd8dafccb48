"""The jobs whose memory is both predicted and measured. `python -m planning.grid`, from tests/, prints the table."""

import sys
import tempfile
from typing import NamedTuple

from planning.measuring import measure
from planning.shapes import write_model
from verlc.plan.estimate import memory_of, shapes_of
from verlc.plan.gpus import GIB
from verlc.plan.subject import Subject
from verlc.recipe import Recipe


class Case(NamedTuple):
    model: str
    rank: int
    """0 trains every weight."""
    lengths: tuple[int, int, int]
    """A prompt's tokens, a response's, and the samples for each prompt."""
    traits: str = ""
    budget: int = 4096
    prompts: int = 2
    """For each worker in an update."""
    workers: int = 1

    def __str__(self):
        lengths = "{}+{}x{}".format(*self.lengths)
        return "-".join(
            [
                self.model,
                f"r{self.rank}" if self.rank else "full",
                lengths,
                *self.traits.split(),
                *[f"fsdp{self.workers}"] * (self.workers > 1),
            ]
        )

    def recipe(self, folder):
        traits, (prompt, response, samples) = self.traits.split(), self.lengths
        prompts = self.prompts * self.workers
        targets = ["q_proj", "v_proj"] if "qv" in traits else "all-linear"
        lora = {"rank": self.rank, "alpha": 16.0, "target_modules": targets} if self.rank else None
        return Recipe.model_validate(
            {
                "recipe_format": 1,
                "model": {"path": write_model(self.model, folder), "lora": lora},
                "data": {"train": ["none.jsonl"], "max_prompt_tokens": prompt},
                "sampling": {"samples_per_prompt": samples, "max_response_tokens": response},
                "advantage": {"estimator": "gae" if "critic" in traits else "grpo"},
                "critic": {"lora": lora} if "critic" in traits else None,
                "loss": {"entropy_coef": 0.01 if "entropy" in traits else 0.0},
                "kl": {"in_loss": {"coef": 0.1, "estimator": "k3"} if "kl" in traits else None},
                "schedule": {"prompts_per_iteration": 2 * prompts, "prompts_per_update": prompts},
                "placement": {
                    "backend": "fsdp" if self.workers > 1 else "local",
                    "workers": self.workers,
                    "device": "cpu",
                    "precision": "float32" if "float32" in traits else "bfloat16",
                    "micro_batch_tokens": self.budget,
                    "gradient_checkpointing": "recompute" in traits,
                },
            }
        )


TINY = Case("tiny", 0, (64, 48, 4), "kl", budget=256)
GRID = [
    Case("smollm2-135m", 8, (128, 32, 8), "float32", budget=768, prompts=4),
    Case("smollm2-135m", 0, (512, 448, 8), "float32 critic"),
    Case("smollm2-135m", 0, (256, 960, 4), "recompute entropy"),
    Case("qwen2.5-0.5b", 0, (512, 448, 8), "kl"),
    Case("qwen2.5-0.5b", 32, (512, 448, 8), "recompute kl"),
    Case("qwen3-0.6b", 32, (256, 960, 4)),
    Case("qwen3-0.6b", 0, (1024, 384, 8), "recompute critic"),
    Case("qwen2.5-1.5b", 0, (512, 448, 8), "", prompts=1),
    Case("qwen2.5-1.5b", 16, (512, 448, 8), "qv"),
    Case("llama3.2-3b", 64, (2048, 256, 8), "critic"),
    Case("qwen3-4b", 32, (1024, 7168, 2), "recompute", budget=8192, prompts=1),
    Case("qwen2.5-7b", 0, (512, 448, 8), "recompute kl"),
    Case("qwen2.5-7b", 32, (512, 448, 8), "recompute"),
    Case("mistral-7b", 32, (512, 448, 8)),
    Case("olmoe-7b", 16, (512, 448, 8), "qv"),
    Case("olmoe-7b", 16, (512, 448, 8)),
    Case("olmoe-7b", 16, (512, 448, 8), "recompute"),
    Case("olmoe-7b", 0, (512, 448, 8), "recompute"),
    Case("qwen2.5-0.5b", 0, (512, 448, 8), "critic", workers=2),
    Case("qwen2.5-7b", 0, (512, 448, 8), "recompute kl", workers=8),
    Case("qwen2.5-7b", 32, (512, 448, 8), "recompute", workers=4),
]


def compare(case, folder, fake=True):
    """The predicted and the measured bytes of each phase."""
    subject = Subject(case.recipe(folder))
    predicted = memory_of(subject, shapes_of(subject, None)[0], None).phases
    return {phase: (predicted[phase].total, peak) for phase, peak in measure(subject.recipe, fake).items()}


if __name__ == "__main__":
    for case in [TINY, *GRID]:
        if all(word in str(case) for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as folder:
                pairs = compare(case, folder)
            cells = (f"{phase} {b / GIB:.3f} GiB {a / b - 1:+.1%}" for phase, (a, b) in pairs.items())
            print(f"{case}: {', '.join(cells)}", flush=True)

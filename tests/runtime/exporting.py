"""Runs to export, and what plain transformers makes of an export."""

import torch
from torch.testing import assert_close

from tests.runtime.tiny import plain_evaluate
from verlc_runtime.models.sources import placeholder_tokens

# The cosine ends at a rate of 0, so the last iteration is sampled and valued by the very weights that are saved.
FADING = "{lr: 0.05, eps: 0.001, lr_schedule: cosine, first_step: 1}"
SETTLED = (f"optimizer={FADING}", "schedule={prompts_per_iteration: 3, prompts_per_update: 3, max_iterations: 2}")
LORA = "model.lora={rank: 2, alpha: 4}"
LORA_CRITIC = f"critic={{lora: {{rank: 2, alpha: 4, target_modules: [q_proj]}}, optimizer: {FADING}}}"
PPO = (*SETTLED, LORA, "advantage.estimator=gae", LORA_CRITIC)


def last_iteration(run, log="trajectories"):
    return [record for record in run.log(log) if record["iteration"] == 2]


@torch.no_grad()
def gap_to_the_run(model, run):
    """The largest difference from the log-probabilities with which the run's last weights sampled."""
    records = last_iteration(run)
    # A token that stands for pixels is never drawn.
    banned = torch.tensor(sorted(placeholder_tokens(model.config)), dtype=torch.long)
    with model.get_output_embeddings().register_forward_hook(
        lambda head, given, found: found.index_fill(-1, banned, -1e9)
    ):
        logprobs, _, mask = plain_evaluate(model, [(one["prompt_tokens"], one["response_tokens"]) for one in records])
    return float((logprobs[mask] - torch.tensor([value for each in records for value in each["logprobs"]])).abs().max())


@torch.no_grad()
def assert_values_of_the_run(critic, run):
    for record, valued in zip(last_iteration(run), last_iteration(run, "advantages"), strict=True):
        values = critic(input_ids=torch.tensor([record["prompt_tokens"] + record["response_tokens"]])).logits[0, :, 0]
        assert_close(values[len(record["prompt_tokens"]) - 1 : -1], torch.tensor(valued["values"]), rtol=0, atol=1e-4)

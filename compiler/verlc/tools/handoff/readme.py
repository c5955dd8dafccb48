"""What the job upstream does not take over from the run, and the page in the bundle that says so."""

import textwrap
from collections.abc import Iterator, Sequence

from verlc.recipe.model import Lora, Recipe
from verlc.tools.handoff.launch import FOLDER_VARIABLE
from verlc.tools.handoff.layout import OUTPUTS, BundleLayout
from verlc.tools.handoff.reward import location_of, signature_of
from verlc.tools.translate import Translation
from verlc.upstream.key_table import key_table

README = f"""# A warm start for {{profile}}

```sh
verlc bridge doctor .     # optional: checksums, lint, and what this cluster still needs
bash run.sh [KEY=VALUE...]
```

The folder can be moved. Checkpoints go to `{OUTPUTS}/`. `recipe/config.yaml` is the same job as YAML, for which
`{FOLDER_VARIABLE}` must name this folder.

## What does not carry over

{{items}}
"""


def not_carried(
    trained: Recipe, recipe: Recipe, layout: BundleLayout, translation: Translation, kl_coef: float
) -> Iterator[str]:
    """`trained` is the run's recipe and `kl_coef` its last coefficient. `recipe` has the user's changes."""
    target, critic, penalty = layout.profile.id, recipe.active_critic, recipe.kl.in_reward
    yield "Adam's moments start from zero, and the learning-rate schedule and its warm-up start again."
    yield "The data position and the random streams start again, and the job runs its whole schedule from step 1."
    if recipe.schedule.frozen_iterations:
        yield f"The first {recipe.schedule.frozen_iterations} iterations again leave the policy alone."
    if penalty and penalty.adaptive:
        yield f"The adaptive KL coefficient starts at {penalty.coef:.6g}; the run ended at {kl_coef:.6g}."
    if (penalty or recipe.kl.in_loss) and not layout.adapter:
        yield f"The KL anchor moves: {target} takes the trained weights as its reference, and the run had the original."
    if trained.model.lora and not layout.adapter:
        yield f"The policy's adapter is merged into its weights, and the job trains {_trained_part(recipe.model.lora)}."
    if trained.active_critic and not critic:
        yield "The critic is left behind."
    elif critic and trained.critic and trained.critic.lora:
        yield f"The critic's adapter is merged into its weights, and the job trains {_trained_part(critic.lora)}."
    if not recipe.reward.model:
        yield from _reward(recipe, key_table(layout.profile).behaviour.reward_signature)
    reasons = {entry.reason: entry.key for entry in translation.entries if entry.kind == "approximate"}
    yield from (f"`{key}` is approximate: {reason}." for reason, key in reasons.items())
    yield from (f"{note[0].upper()}{note[1:]}." for note in translation.notes)


def _trained_part(lora: Lora | None) -> str:
    return "a new one on top" if lora else "them all"


def _reward(recipe: Recipe, target: str) -> Iterator[str]:
    if not location_of(recipe)[0].startswith("pkg://verlc_runtime."):
        yield "The reward comes with the local modules that it imports, and without any file that it opens."
    if (signature_of(recipe), target) == ("easyr1", "verl"):
        yield "verl calls the reward with batches of one, and any `response_length` comes from encoding the text again."


def readme_text(profile_id: str, items: Sequence[str]) -> str:
    """As an indented block, so that no value in a sentence can act as markup."""
    wrapped = (textwrap.fill(item, 116, initial_indent="    - ", subsequent_indent="      ") for item in items)
    return README.format(profile=profile_id, items="\n".join(wrapped))

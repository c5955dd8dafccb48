"""Training a recipe from start to end. What is cheap to check comes first, and the run folder last."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import torch

from verlc.errors import VerlcError
from verlc.recipe import dump_recipe
from verlc.recipe.model import Recipe
from verlc_runtime.data.examples import Example, read_examples
from verlc_runtime.data.files import find_files
from verlc_runtime.data.prompts import Prompt, tokenise
from verlc_runtime.devices import resolve_placement
from verlc_runtime.environment import describe_environment
from verlc_runtime.failures import memory_advice
from verlc_runtime.identity import file_digest
from verlc_runtime.learner import Learner
from verlc_runtime.loop import Loop
from verlc_runtime.models import loading
from verlc_runtime.models.quiet import quiet_libraries
from verlc_runtime.models.support import check_architecture, check_packing
from verlc_runtime.plan import plan_run
from verlc_runtime.progress import Progress
from verlc_runtime.rewards.scorer import Scorer
from verlc_runtime.rollout.embedded import EmbeddedEngine
from verlc_runtime.runs.records import FINAL_CHECKPOINT, Manifest
from verlc_runtime.runs.store import RunStore, now


def train(recipe: Recipe, submitted: str, folder: Path, progress: Progress) -> None:
    """Train `recipe`, whose file said `submitted`, and record the run in the new `folder`."""
    configs = {"submitted": submitted, "validated": dump_recipe(recipe, full=False)}
    recipe = recipe.model_copy(update={"placement": resolve_placement(recipe.placement)})
    configs["resolved"] = dump_recipe(recipe, full=True)

    progress.activity("checking the data and the reward")
    files = find_files(recipe.data.train)
    examples = read_examples(recipe.data, files)
    plan_run(recipe, len(examples))
    with quiet_libraries(), closing(Scorer(recipe.reward)) as scorer:
        scorer.try_out(examples[0], recipe.sampling.samples_per_prompt)

        progress.activity("tokenising the prompts")
        config = loading.load_config(recipe.model, progress.warn)
        tokenizer = loading.load_tokenizer(recipe.model, recipe.data.chat_template)
        prompts, overlong = _fit_prompts(recipe, examples, tokenizer, config, progress)
        plan = plan_run(recipe, len(prompts))

        progress.activity(f"loading {recipe.model.path}")
        with memory_advice(f"loading {recipe.model.path}", "use `model.lora`, `bfloat16` or a smaller model"):
            policy = loading.load_policy(recipe, config)
            check_packing(recipe.model.path, policy, prompts[0].tokens)
            learner = Learner(policy, recipe)
        stop_tokens = loading.stop_tokens(policy, tokenizer)
        engine = EmbeddedEngine(policy, recipe.sampling, stop_tokens, recipe.placement.generation_batch)
        decode = partial(tokenizer.decode, skip_special_tokens=recipe.reward.skip_special_tokens)

        manifest = Manifest(
            run_id=folder.name,
            status="running",
            started_at=now(),
            plan=plan,
            model=loading.describe_model(recipe.model, policy),
            data=_describe_data(recipe, files, len(examples), overlong),
            reward=scorer.identity,
            environment=_describe_machine(recipe),
        )
        with RunStore(folder, manifest, configs) as store:
            device, precision = recipe.placement.device, recipe.placement.precision
            progress.note(f"training {recipe.model.path} on {device} in {precision}, into {folder}")
            Loop(recipe, prompts, decode, engine, scorer, learner, store, progress).run()
            progress.activity("saving the weights")
            with store.checkpoint(FINAL_CHECKPOINT) as checkpoint:
                learner.save(checkpoint)
                tokenizer.save_pretrained(checkpoint)


def _fit_prompts(
    recipe: Recipe, examples: Sequence[Example], tokenizer: Any, config: Any, progress: Progress
) -> tuple[list[Prompt], int]:
    """Tokenise the prompts and check them against the model. Also returns how many were too long."""
    name, data = recipe.model.path, recipe.data
    prompts, overlong = tokenise(examples, data, tokenizer)
    if overlong:
        action = "dropped" if data.overlong == "drop" else "shortened"
        progress.warn(f"{action} {overlong} of {len(examples)} prompts: over {data.max_prompt_tokens} tokens")
    check_architecture(name, config, max(len(prompt.tokens) for prompt in prompts), recipe.sampling.max_response_tokens)
    highest, vocabulary = max(max(prompt.tokens) for prompt in prompts), config.get_text_config().vocab_size
    if highest >= vocabulary:
        raise VerlcError(
            f"the tokenizer gives the id {highest}, but {name} has only {vocabulary} tokens",
            "set `model.tokenizer` to the model's own",
        )
    return prompts, overlong


def _describe_data(recipe: Recipe, files: Sequence[Path], rows: int, overlong: int) -> dict[str, Any]:
    template = [Path(recipe.data.prompt_template).expanduser()] if recipe.data.prompt_template else []
    digests = {str(file): file_digest(file) for file in [*files, *template]}
    return {"sha256": digests, "rows": rows, "overlong_rows": overlong}


def _describe_machine(recipe: Recipe) -> dict[str, Any]:
    return {
        **describe_environment(),
        "device": torch.cuda.get_device_name() if recipe.placement.device == "cuda" else "cpu",
        "threads": torch.get_num_threads(),
        "working_directory": str(Path.cwd()),
    }

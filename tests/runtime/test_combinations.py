"""Each distinct job among upstream's examples trains a step, scaled down to a tiny model and a few rows."""

import json
from pathlib import Path

import pytest

from tests.checkouts import checkout
from tests.runtime.tiny import save_classifier
from tests.runtime.vision import save_vision_model, write_picture_rows
from verlc.core.errors import VerlcError
from verlc.frontend.launch import Environment
from verlc.lint.job import load_job
from verlc.tools.importing import import_job

REWARD = """
import zlib

def figures(text, names):
    return {name: zlib.crc32((name + text).encode()) / 2**32 for name in names}

def verl(data_source, solution_str, ground_truth, extra_info, names):
    return figures(solution_str, ["score", *names])

def easyr1(inputs, names):
    return [figures(one["response"], ["overall", *names]) for one in inputs]
"""


def lowered_examples(root, profile):
    for script in sorted(root.glob("examples/**/*.sh")):
        try:
            job = load_job(
                str(script), profile=profile, environment=Environment({"HOME": "/home/user"}), launch_number=1
            )
            recipe = import_job(job).recipe
        except VerlcError:
            continue
        if recipe:
            yield script.name, recipe


def scaled_down(recipe, model):
    """All that is learned stays, but for sizes, files and the reward's code."""
    small = {name: dict(recipe[name]) for name in recipe if isinstance(recipe[name], dict) and name != "placement"}
    has_images = "vl" in recipe["model"]["path"].lower()
    reward, rule, critic = small.get("reward", {}), small.get("filter", {}), small.get("critic", {})
    lora = recipe["model"].get("lora") and {"rank": 2, "alpha": 4}
    frozen = {"freeze_vision_tower": recipe["model"].get("freeze_vision_tower", False)}
    small["model"] = {"path": "./vision" if has_images else str(model), "lora": lora, **frozen}
    layout, rows = recipe["data"].get("layout", "verl"), ["pictures.parquet" if has_images else "rows.jsonl"]
    small["data"] = {"train": rows, "layout": layout, "prompt_key": "prompt" if layout == "verl" else "problem"}
    small["sampling"] |= {
        "samples_per_prompt": min(3, small["sampling"]["samples_per_prompt"]),
        "max_response_tokens": 6,
    }
    small["schedule"] = {"prompts_per_iteration": 2, "prompts_per_update": 1, "max_iterations": 1}
    small["optimizer"] = {"lr_schedule": small.get("optimizer", {}).get("lr_schedule", "constant")}
    names = [*small.get("advantage", {}).get("components", ()), *([rule["metric"]] if "metric" in rule else [])]
    small["reward"] = {
        "function": f"any.py:{layout}",
        "signature": layout,
        "kwargs": {"names": names},
        "model": reward.get("model") and {"path": "./classifier"},
        "length_penalty": reward.get("length_penalty") and {"buffer_tokens": 2},
    }
    rule.pop("prompts_per_draw", None)
    for key in ("path", "prompts_per_update"):
        critic.pop(key, None)
    for section in ("logging", "checkpoints"):
        small.pop(section, None)
    if "validation" in small:
        small["validation"] = {"data": rows, "max_rows": 1, "before_training": False}
    return {"recipe_format": 1, **small}


@pytest.mark.slow
@pytest.mark.parametrize(("profile", "fewest"), [("verl-0.9.0", 60), ("easyr1-b44b311", 20)])
def test_every_distinct_example_trains_a_step(workspace, monkeypatch, profile, fewest):
    with monkeypatch.context() as patch:
        patch.chdir(root := checkout(profile))
        examples = list(lowered_examples(root, profile))
    distinct = {json.dumps(scaled_down(recipe, workspace.model), sort_keys=True): name for name, recipe in examples}
    print(f"{profile}: {len(examples)} examples, {len(distinct)} distinct")
    assert len(examples) >= fewest
    save_vision_model(Path("vision"))
    save_classifier(Path("classifier"))
    write_picture_rows("pictures.parquet")
    Path("any.py").write_text(REWARD)
    for recipe, name in distinct.items():
        print(name)
        Path("recipe.yaml").write_text(recipe)
        assert workspace.train().metric("actor/grad_norm")[0] > 0, name

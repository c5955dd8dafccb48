"""`verlc export-verl`: a run as a bundle that verl or EasyR1 goes on training."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.bridge import print_verdict, verdict_document
from verlc.cli.export_adapter import export_options, open_run
from verlc.cli.output import json_option, print_json
from verlc.cli.text import say
from verlc.core.errors import InputError
from verlc.core.files import write_text

if TYPE_CHECKING:
    from verlc.recipe import Recipe
    from verlc.tools.handoff.layout import Layout
    from verlc.upstream.profiles import Profile
    from verlc_runtime.handoff.source import SavedRun


@click.command("export-verl")
@export_options
@click.option("--target-verl", "version", metavar="VERSION", help="A release of verl, such as v0.9.0.")
@click.option("--to", "target", metavar="ID", help="Any profile, EasyR1's included.  [default: the newest verl]")
@click.option("--nodes", type=click.IntRange(1, 4096), metavar="N", help="The cluster's nodes.  [default: 1]")
@click.option(
    "--gpus-per-node",
    "gpus",
    type=click.IntRange(1, 64),
    metavar="N",
    help="The GPUs on each node.  [default: the run's workers]",
)
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change the recipe for the cluster.")
@click.option("--join-messages", is_flag=True, help="For EasyR1: join a system prompt or several turns into one.")
@json_option
def command(
    folder: Path,
    checkpoint: str | None,
    out: Path,
    merge: bool,
    dtype: str | None,
    base: Path | None,
    overwrite: bool,
    version: str | None,
    target: str | None,
    nodes: int | None,
    gpus: int | None,
    settings: tuple[str, ...],
    join_messages: bool,
    as_json: bool,
) -> None:
    """Export a run as a bundle that verl or EasyR1 goes on training.

    The bundle holds the weights, the data, the reward and a launch script, and can be moved.
    """
    from verlc.tools.handoff.doctor import examine
    from verlc.tools.handoff.layout import Layout, loads_adapters
    from verlc.tools.handoff.listing import BUNDLE, check_target, replacing_folder
    from verlc_runtime.environment import require
    from verlc_runtime.handoff.weights import adapter_config, unpacked

    require("exporting a bundle", "pyarrow")
    profile = _profile(version, target, join_messages)
    check_target(out, BUNDLE, overwrite)
    run = open_run(folder, checkpoint, base, out)
    recipe, lora = run.recipe_with(settings), run.recipe.model.lora
    keeps_adapter = lora and lora == recipe.model.lora and not merge and loads_adapters(profile)
    with replacing_folder(out) as partial, unpacked(run, partial, recipe.active_critic is not None):
        layout = Layout(profile, adapter_config(run) if keeps_adapter else None)
        keys = [setting.partition("=")[0] for setting in settings]
        _Packing(run, recipe, keys, layout, partial, dtype).write(nodes, gpus, join_messages)
    verdict = examine(out)
    if as_json:
        print_json(verdict_document(out, verdict))
    else:
        say(f"wrote {out}")
        print_verdict(out, verdict)
    if not verdict.launchable:
        sys.exit(1)


def _profile(version: str | None, target: str | None, join_messages: bool) -> Profile:
    from verlc.upstream.profiles import load_profile

    if version and target:
        raise InputError("--target-verl and --to both name the target", "give one of them")
    profile = load_profile(f"verl-{version.removeprefix('v')}" if version else target or "verl")
    if join_messages and profile.system != "easyr1":
        raise InputError("--join-messages shapes EasyR1's data", "leave it out, or pass --to easyr1")
    return profile


@dataclass
class _Packing:
    """It joins the runtime, which knows the run, to the compiler, which knows the target."""

    run: SavedRun
    recipe: Recipe
    changed_keys: list[str]
    layout: Layout
    folder: Path
    dtype: str | None

    def write(self, nodes: int | None, gpus: int | None, join_messages: bool) -> None:
        """What can be refused comes before what is large."""
        from verlc.core.secrets import without_secrets
        from verlc.tools.handoff.launch import launch_texts, translate_bundle
        from verlc.tools.handoff.listing import BUNDLE, write_listing
        from verlc.tools.handoff.losses import not_carried, readme_text
        from verlc.tools.translate.outputs import write_texts

        run, profile, job = self.run, self.layout.profile, self.layout.recipe(self.recipe)
        packages = [] if self.recipe.reward.model else self._write_reward()
        translation = translate_bundle(job, self.folder, profile, f"run {run.manifest.run_id}", nodes, gpus)
        rows = self._write_data(join_messages)
        self._write_weights()
        losses = [
            *not_carried(run.recipe, self.recipe, self.layout, translation, run.checkpoint.position.kl_coef),
            *self._changes(),
        ]
        texts = {**launch_texts(translation, job), "README.md": readme_text(profile.id, losses)}
        write_texts(texts, self.folder, overwrite=False, inputs=())
        manifest = json.dumps(without_secrets(run.manifest.model_dump()), indent=2) + "\n"
        write_text(self.folder / "provenance/manifest.json", manifest)
        shutil.copyfile(run.checkpoint.folder / "checkpoint.json", self.folder / "provenance/checkpoint.json")
        with (run.folder / "metrics.jsonl").open(encoding="utf-8") as metrics:
            lines = islice(metrics, run.checkpoint.position.iteration)
            write_text(self.folder / "provenance/metrics.jsonl", "".join(lines))
        facts = {"profile": profile.id, "run": run.origin, "changed_keys": self.changed_keys, "rows": rows}
        write_listing(self.folder, BUNDLE, {**facts, "packages": packages, "not_carried": losses})

    def _is_set(self, key: str) -> bool:
        return any(f"{key}.".startswith(f"{changed}.") for changed in self.changed_keys)

    def _reward_place(self) -> str:
        from verlc.tools.handoff.reward import location_of

        place = location_of(self.recipe)[0]
        return place if place.startswith("pkg://") or self._is_set("reward.function") else self.run.located(place)

    def _write_reward(self) -> list[str]:
        from verlc.tools.handoff.reward import reward_files

        system, model = self.layout.profile.system, self.layout.model
        files, packages = reward_files(self.recipe, self._reward_place(), system, model, self.run.home)
        for name, content in files.items():
            write_text(self.folder / name, content.decode("utf-8", "surrogateescape"))
        return packages

    def _write_data(self, join: bool) -> dict[str, int]:
        from verlc.tools.handoff.layout import TRAIN, VALIDATION
        from verlc.tools.handoff.reward import packs_rows
        from verlc_runtime.handoff.data import export_data

        recipe, system = self.recipe, self.layout.profile.system
        sets = {"data.train": (TRAIN, recipe.data.train)}
        if recipe.validation:
            sets["validation.data"] = (VALIDATION, recipe.validation.data)
        shape: dict[str, Any] = {"target": system, "pack": packs_rows(recipe, system), "join": join}
        return {
            name: export_data(self.run, recipe.data, entries, self.folder / name, **shape, is_own=not self._is_set(key))
            for key, (name, entries) in sets.items()
        }

    def _write_weights(self) -> None:
        from verlc.tools.handoff.layout import ADAPTER, CRITIC, REWARD_MODEL
        from verlc_runtime.handoff import weights

        run, model = self.run, self.folder / self.layout.model
        if self.layout.adapter:
            weights.export_base(run, model)
            weights.export_policy(run, self.folder / ADAPTER, merge=False)
            weights.point_at_base(self.folder / ADAPTER, self.layout.model)
        else:
            weights.export_policy(run, model, merge=True, dtype=self.dtype)
        if self.recipe.active_critic:
            weights.export_critic(run, self.folder / CRITIC, merge=True, dtype=self.dtype)
        if self.recipe.reward.model:
            weights.export_reward_model(run, self.recipe.reward.model.path, self.folder / REWARD_MODEL)

    def _changes(self) -> Iterator[str]:
        """What only the files show."""
        from verlc.tools.handoff.layout import CRITIC
        from verlc_runtime.handoff.weights import has_standard_head
        from verlc_runtime.identity import file_digest

        if self.recipe.active_critic and not has_standard_head(self.folder / CRITIC):
            yield "This model has no token classifier, so verl needs TRL for the critic, and gives it a new value head."
        file = None if self.recipe.reward.model else Path(self._reward_place())
        if file and file.is_file() and file_digest(file) != self.run.manifest.reward.get("sha256"):
            yield "The reward's file is not the one that the run began with; the bundle has it as it is now."

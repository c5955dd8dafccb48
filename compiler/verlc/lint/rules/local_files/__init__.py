"""Checks against the files that a job names, where this machine has them. The facts are in `at_hand.toml`.

Most scripts name files on a cluster, so each reader is imported only once there is something for it to read.
"""

from verlc.core.diagnostics import Diagnostic
from verlc.lint.rules.local_files import paths
from verlc.lint.rules.local_files.scene import Scene
from verlc.upstream.config import Config

__all__ = ["check"]


def check(config: Config) -> list[Diagnostic]:
    if config.role == "other":
        return []
    scene = Scene(config, "at_hand")
    paths.check(scene)
    for part in (_model, _lora, _images, _data, _reward, _template):
        scene.attempt(part)
    return scene.diagnostics


def _model(scene: Scene) -> None:
    for role, keys in scene.facts["models"].items():
        scene.attempt(_one_model, role, keys)


def _one_model(scene: Scene, role: str, keys: dict[str, str]) -> None:
    if folder := paths.model_folder(scene, keys):
        from verlc.lint.rules.local_files import model

        model.check(scene, role, folder)


def _lora(scene: Scene) -> None:
    keys = scene.facts.get("lora")
    if keys and (scene.number(keys["rank"]) or scene.value(keys.get("adapter", ""))):
        from verlc.lint.rules.local_files import lora

        lora.check(scene)


def _images(scene: Scene) -> None:
    if "images" in scene.facts and paths.model_folder(scene, scene.facts["models"]["actor"]):
        from verlc.lint.rules.local_files import images

        images.check(scene)


def _data(scene: Scene) -> None:
    if paths.has_stock_loader(scene) and any(file.path for key in paths.DATA for file in paths.data_files(scene, key)):
        from verlc.lint.rules.local_files import data

        data.check(scene)


def _reward(scene: Scene) -> None:
    if scene.value(paths.reward_keys(scene).path):
        from verlc.lint.rules.local_files import reward

        reward.check(scene)


def _template(scene: Scene) -> None:
    key = scene.facts.get("template", {}).get("key")
    if key and scene.is_stock and (path := scene.find(scene.value(key))):
        from verlc.lint.rules.local_files import template

        template.check(scene, key, path)

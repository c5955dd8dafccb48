"""Hydra's defaults lists: which config files make up a config, in what order, and under which keys."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from verlc.core.diagnostics import Rule
from verlc.core.source import Position
from verlc.core.suggest import did_you_mean
from verlc.core.trees import MISSING
from verlc.frontend.overrides import Override
from verlc.upstream.compose.state import CONFIG_NOT_FOUND
from verlc.upstream.verl.compose.search import ConfigFile, SearchPath

CONFIG_GROUP = Rule(
    "config-group",
    "error",
    """A config group is chosen, added or deleted in a way that Hydra refuses.

    A word such as `model_engine=megatron` picks a file from one of Hydra's config groups (the folders under
    `verl/trainer/config`). Hydra stops if `+` adds a group that is already chosen, or if a word changes or drops one
    that is not.""",
)
DEFAULTS_LIST = Rule(
    "defaults-list",
    "error",
    """A config's `defaults` list is malformed, or includes itself.

    A config's `defaults` tells Hydra which other configs to merge, in order. It must be a list of names and `group:
    option` pairs, and no config may include itself.""",
)

MAX_DEPTH = 32
MAX_FILES = 1_000


class DefaultsError(Exception):
    """`key` is the group at fault as an override would name it, if there is one."""

    listed_in = ("", "")
    """For a missing config that one of the profile's own asks for: that file, and the entry's key in it."""

    def __init__(self, rule: Rule, message: str, remedy: str, key: str = "", position: Position | None = None) -> None:
        self.rule, self.message, self.remedy, self.key, self.position = rule, message, remedy, key, position


class Layer(NamedTuple):
    file: ConfigFile
    package: str


class _Default(NamedTuple):
    """`group: choice` or a bare config's path, inside a config that lives in `folder` and lands in `parent`."""

    group: str | None
    choice: Any
    package: str | None = None
    keywords: tuple[str, ...] = ()
    position: Position | None = None
    folder: str = ""
    parent: str = ""
    listed_in: tuple[str, str] = ("", "")

    @property
    def written_group(self) -> str:
        return self.choice.rpartition("/")[0] if self.group is None else self.group

    @property
    def group_path(self) -> str:
        absolute = (self.choice if self.group is None else self.group).startswith("/")
        return "/".join(filter(None, ("" if absolute else self.folder, self.written_group.removeprefix("/"))))

    @property
    def path(self) -> str:
        name = self.choice.rpartition("/")[2] if self.group is None else self.choice
        return f"{self.group_path}/{name}".removeprefix("/")

    @property
    def key(self) -> str:
        package = self.final_package(None)
        is_default = package == self.group_path.replace("/", ".")
        return self.group_path if is_default else f"{self.group_path}@{package or '_global_'}"

    def final_package(self, header: str | None) -> str:
        package = self.package
        if package is None:
            package = f"_global_.{header}" if header else self.written_group.removeprefix("/").replace("/", ".")
        elif "_group_" in package:
            package = "_global_." + package.replace("_group_", self.group_path.replace("/", "."))
        joined = ".".join(filter(None, (self.parent, "" if package == "_here_" else package)))
        return joined.rpartition("_global_")[2].removeprefix(".")


def group_key(override: Override) -> str:
    return override.key if override.package is None else f"{override.key}@{override.package}"


class Expansion:
    """`overrides` are the command line's, for config groups."""

    def __init__(self, search: SearchPath, overrides: Sequence[Override]) -> None:
        self._search = search
        self._appended = [_Default(o.key, o.value, o.package) for o in overrides if o.action == "add"]
        self._deleted = {group_key(o): o.value for o in overrides if o.action == "delete"}
        self._overridden = {group_key(o): o.value for o in overrides if o.action == "set"}
        self._unused: dict[tuple[str, str], Position | None] = {
            (o.action, group_key(o)): None for o in overrides if o.action != "add"
        }
        self._chosen: dict[str, Any] = {}
        self._leaves: set[str] = set()
        self._files = 0

    def layers(self, primary: ConfigFile) -> list[Layer]:
        """The files to merge, first to last."""
        layers = self._expand(_Default(None, primary.name), primary, 0, deferred=False)
        for (action, key), position in self._unused.items():
            known = [other for other in self._chosen if other.partition("@")[0] == key.partition("@")[0] != ""]
            remedy = f"add it with `+{key}=...`" if action == "set" else "remove this word, or name the group's choice"
            if known and key not in known:
                remedy = f"did you mean {' or '.join(f'`{other}`' for other in known)}?"
            raise DefaultsError(CONFIG_GROUP, f"`{key}` matches nothing in the defaults list", remedy, key, position)
        return layers

    def _expand(self, entry: _Default, file: ConfigFile, depth: int, deferred: bool) -> list[Layer]:
        self._files += 1
        if depth > MAX_DEPTH or self._files > MAX_FILES:
            message = f"defaults lists pass the limit of {MAX_DEPTH} levels or {MAX_FILES:,} files at `{file.name}`"
            raise DefaultsError(DEFAULTS_LIST, message, "check whether a config includes itself", "", entry.position)
        package = entry.final_package(file.package)
        entries = _entries(file, entry.group_path, package)
        if not entries and entry.group is not None:
            if entry.key in self._leaves:
                raise _chosen_twice(entry)
            self._leaves.add(entry.key)
        if not any(map(_is_self, entries)):
            entries.append(_Default(None, "_self_"))
        self._note_overrides(entries, deferred)
        if depth == 0:
            entries += [added._replace(folder=entry.group_path, parent=package) for added in self._appended]
        # Later entries go first, so that their overrides are known; interpolated ones wait for all other choices.
        parts: dict[int, list[Layer]] = {}
        waiting = {}
        for index, item in reversed(list(enumerate(entries))):
            if _is_self(item):
                parts[index] = [Layer(file, package)]
            elif "override" not in item.keywords and not item.group_path.startswith("hydra/"):
                item = self._with_override(item)
                if isinstance(item.choice, str) and "${" in item.choice:
                    waiting[index] = item
                else:
                    parts[index] = self._include(item, depth, deferred)
        for index, item in waiting.items():
            parts[index] = self._include(self._interpolated(item), depth, deferred=True)
        return [layer for index in sorted(parts) for layer in parts[index]]

    def _note_overrides(self, entries: list[_Default], deferred: bool) -> None:
        overriding = None
        for entry in entries:
            if "override" in entry.keywords:
                overriding = entry
                if deferred:
                    message = "a config that is chosen by interpolation cannot override a group"
                    raise DefaultsError(DEFAULTS_LIST, message, "move this to the primary config", "", entry.position)
                if entry.key not in self._overridden and not entry.group_path.startswith("hydra/"):
                    self._overridden[entry.key] = entry.choice
                    self._unused["set", entry.key] = entry.position
            elif overriding and not _is_self(entry):
                message = "`override` entries must come last in a defaults list"
                raise DefaultsError(DEFAULTS_LIST, message, "move this one down", "", overriding.position)

    def _with_override(self, entry: _Default) -> _Default:
        if entry.group is None or (key := entry.key) not in self._overridden:
            return entry
        return entry._replace(choice=self._overridden[key], position=self._unused.pop(("set", key), None))

    def _interpolated(self, entry: _Default) -> _Default:
        def choice(reference: re.Match[str]) -> str:
            key = reference[1].strip()
            if not isinstance(self._chosen.get(key), str):
                message = f"the defaults list refers to the group `{key}`, which has no choice"
                raise DefaultsError(CONFIG_GROUP, message, f"choose one with `{key}=NAME`", key, entry.position)
            return str(self._chosen[key])

        return entry._replace(choice=re.sub(r"\$\{([^}]*)\}", choice, entry.choice))

    def _include(self, entry: _Default, depth: int, deferred: bool) -> list[Layer]:
        if isinstance(entry.choice, list):
            items = [entry._replace(group=None, choice=f"{entry.group}/{name}") for name in reversed(entry.choice)]
            parts = [self._include(item, depth, deferred) for item in items]
            return [layer for part in reversed(parts) for layer in part]
        if entry.group is not None:
            key = entry.key
            if key in self._deleted and self._deleted[key] in (None, entry.choice):
                self._unused.pop(("delete", key), None)
                return []
            if self._chosen.setdefault(key, entry.choice) != entry.choice:
                raise _chosen_twice(entry)
        if entry.choice is None:
            return []
        file = self._search.load(entry.path)
        if file is not None:
            return self._expand(entry, file, depth + 1, deferred)
        if "optional" in entry.keywords and entry.choice != MISSING:
            return []
        error = self._not_found(entry)
        error.listed_in = entry.listed_in
        raise error

    def _not_found(self, entry: _Default) -> DefaultsError:
        group, name = entry.group_path, entry.path.rpartition("/")[2]
        options = self._search.options(group)
        remedy = "check the name, and that its folder is in `hydra.searchpath`"
        if options and group:
            remedy = f"choose from {', '.join(f'`{option}`' for option in options[:12])}"
        means_dp = name.startswith("fsdp") and "dp" in options
        remedy = "FSDP's config is called `dp`" if means_dp else did_you_mean(name, options, remedy)
        if name == MISSING:
            return DefaultsError(CONFIG_GROUP, f"the group `{group}` needs a choice", remedy, entry.key, entry.position)
        message = f"the group `{group}` has no config `{name}`" if group else f"there is no config `{name}`"
        return DefaultsError(CONFIG_NOT_FOUND, message, remedy, entry.key, entry.position)


def _is_self(entry: _Default) -> bool:
    return entry.group is None and entry.choice == "_self_"


def _chosen_twice(entry: _Default) -> DefaultsError:
    remedy = f"to change the choice, write `{entry.key}=NAME` without `+`, or `override` in a defaults list"
    message = f"the group `{entry.key}` is in the defaults list twice"
    return DefaultsError(CONFIG_GROUP, message, remedy, entry.key, entry.position)


def _entries(file: ConfigFile, folder: str, parent: str) -> list[_Default]:
    positions = file.positions or {}
    items = file.data.get("defaults", [])
    if not isinstance(items, list):
        remedy = "start each entry with `- `"
        raise DefaultsError(DEFAULTS_LIST, "`defaults` must be a list", remedy, "", positions.get("defaults"))
    entries: list[_Default] = []
    for index, item in enumerate(items):
        position = positions.get(f"defaults.{index}")
        entry = _entry(item)
        if entry is None or (_is_self(entry) and (entry.package is not None or any(map(_is_self, entries)))):
            remedy = "write `- name`, `- group: name` or, once, `- _self_`"
            raise DefaultsError(DEFAULTS_LIST, "this is not a valid entry of a defaults list", remedy, "", position)
        listed_in = (file.bundled_in and f"{file.bundled_in}/{file.name}.yaml", f"defaults.{index}")
        entries.append(entry._replace(position=position, folder=folder, parent=parent, listed_in=listed_in))
    return entries


def _entry(item: Any) -> _Default | None:
    if isinstance(item, str):
        path, at, package = item.partition("@")
        return _Default(None, path, package if at else None)
    if not (isinstance(item, dict) and len(item) == 1):
        return None
    ((head, choice),) = item.items()
    names = choice if isinstance(choice, list) else [] if choice is None else [choice]
    words, at, package = str(head).partition("@")
    *keywords, group = words.split(" ")
    if not group or not all(isinstance(name, str) for name in names):
        return None
    return _Default(group, choice, package if at else None, tuple(keywords))

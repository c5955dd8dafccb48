"""A composed config: every key's final value, and where it came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from verlc.core.source import Position
from verlc.core.trees import value_at
from verlc.frontend.launch import Launch
from verlc.upstream.profiles import Profile

Role = Literal["trainer", "derived", "other"]
"""`trainer` is the stock trainer, whose start-up checks apply. `derived` is a config of the trainer's shape behind
another entry point that runs upstream's PPO workers. `other` is any other config, such as SFT's."""
OriginKind = Literal["default", "file", "override", "derived"]
"""`default` is the profile's value, `file` a user's YAML, `override` a word, `derived` upstream's own code."""


class Origin(NamedTuple):
    kind: OriginKind
    position: Position | None = None
    follows: tuple[str, ...] = ()
    """The keys that the value is interpolated or derived from."""
    assigned_at: Position | None = None
    """The shell assignment that supplied an override's value."""


class Setting(NamedTuple):
    """One thing that the user set. A map counts as its leaves, and a config group goes by its name."""

    key: str
    value: Any
    position: Position | None
    action: Literal["set", "add", "delete", "group"] = "set"
    """`add` means that the key is not among the profile's defaults."""


class StockFile(NamedTuple):
    """One of the profile's own configs."""

    folder: str
    name: str
    package: str
    """The section that it was merged into."""


@dataclass(eq=False, repr=False)
class Config:
    """One launch's config, as upstream would see it."""

    profile: Profile
    launch: Launch
    tree: Mapping[str, Any]
    """Nested, with interpolations resolved. Parts are shared between configs, so never change it."""
    values: Mapping[str, Any]
    """The same by dotted key. Lists and empty maps are leaves."""
    origins: Mapping[str, Origin]
    """One for each of `values`."""
    settings: tuple[Setting, ...]
    """In the order in which they apply, so the last one for a key wins."""
    doubtful: frozenset[str] = frozenset()
    """Keys whose value is not what the user meant, because a word for them (or likely for them) was rejected.
    Checks skip these, so that one mistake gives one diagnostic."""
    partial: bool = False
    """Whether a word is unknown as a whole, as `$EXTRA_ARGS` may be, and so could set any key."""
    fragment: bool = False
    """Whether the input is a YAML file with only some of a job's keys, so that what it leaves out is no fault."""
    role: Role = "trainer"
    one_pool: bool = False
    """Whether a derived entry point runs upstream's workers together on all the GPUs, as the trainer does."""
    stock_files: tuple[StockFile, ...] = ()
    """In the order in which they were merged."""

    @property
    def is_stock(self) -> bool:
        """Whether only upstream's own trainer runs, with no fork or entry point that could do things differently."""
        return self.role == "trainer" and not self.profile.base

    def get(self, key: str, default: Any = None) -> Any:
        """The leaf or the whole section at a dotted key."""
        return self.values[key] if key in self.values else value_at(self.tree, key, default)

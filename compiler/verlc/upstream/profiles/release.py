"""The format of `overlay/release.toml`: how a release starts, how it builds its config, and what it changed."""

from typing import Any, Literal, TypedDict

System = Literal["verl", "easyr1"]
ConfigLibrary = Literal["hydra", "omegaconf"]
KeyClass = Literal[
    "exact", "informational", "ignored-upstream", "lowered", "conformant", "approximate", "needs-input", "unsupported"
]
"""From the least to the most important for a reader."""


class Detection(TypedDict, total=False):
    package_file: str
    """A file that tells this system's `verl` package from the other's."""
    owners: list[str]
    """The accounts on GitHub that have held upstream's own repository."""
    on_pypi: bool
    file_word: str
    """How the word starts that names the job's YAML file, in a system that takes one."""
    launch_words: str
    """A regular expression for the start of a word that only this system's trainers take."""
    config_lines: str
    """The same for a line of a YAML file, or an override that comes without a script."""


class JoinedPath(TypedDict):
    folder: str
    keys: list[str]


class SplitName(TypedDict):
    into: str
    default: str


class PostInit(TypedDict):
    """Changes to the merged config, by the key that each changes. They are made in the order of these fields."""

    copy: dict[str, str]
    """The key whose value overwrites it."""
    copy_if_null: dict[str, str]
    join_if_null: dict[str, JoinedPath]
    strip: list[str]
    split_name: dict[str, SplitName]
    """`PATH:NAME` keeps the path, and the name moves to another key."""
    absolute: list[str]
    absolute_if_found: list[str]
    absolute_or_null: dict[str, str]
    """A path that does not exist becomes null. The text says what the job does then."""


class MigrationEntry(TypedDict, total=False):
    """One change between two releases."""

    source: str
    kind: KeyClass
    says: str
    when: str
    """A condition on the source's config."""
    arrives: str
    """A condition on the target's config."""
    until: str
    """The entry does not apply to a migration that goes on past this release."""
    trainer_only: bool
    keys: list[str]
    about: str
    set: dict[str, Any]
    move: dict[str, str]
    remove: list[str]
    beyond_recipe: bool
    """Whether `diff` must report it, since no recipe shows it."""


class EarlierChanges(TypedDict, total=False):
    renamed: dict[str, str]
    removed: list[str]


class Changes(TypedDict, total=False):
    """The step from the release before. The next release does not inherit it."""

    renamed: dict[str, str]
    """Old keys and sections with their new names, besides the `moves` of `keys.toml`. The first that fits applies."""
    earlier: dict[str, EarlierChanges]
    """In the oldest profile: what each release up to it changed."""
    names: dict[str, str]
    """In addition to those of `faults/`."""
    modules: dict[str, str]
    """The entry points that moved."""
    up: list[MigrationEntry]
    down: list[MigrationEntry]
    both: list[MigrationEntry]
    absent: list[MigrationEntry]
    """What it means to lose `keys` that only one of the two releases has."""
    unpinned: list[MigrationEntry]
    """`keys` whose old default is meaningless or refused in the other release."""
    unlisted: list[MigrationEntry]
    """`keys` that the older release reads although its defaults lack them."""


class _OptionalRelease(TypedDict, total=False):
    wheel_leftovers: list[str]
    """Modules that the published wheel has and the tag does not."""
    config_folder: str
    primary: str
    """The name of the trainer's primary config in `config_folder`."""
    engine_group: str
    default_engine: str
    strategy_key: str
    engine_trees: dict[str, str]
    """The primary config of each engine that is not a choice of `engine_group`."""
    dumps: dict[str, str]
    """The engine that each flattened copy of the primary config was made with."""
    no_training: list[str]
    one_pool: list[str]
    same_job: list[list[str]]
    post_init: PostInit
    counterparts: dict[str, str]
    """The other system's key for each of these, where the key tables do not pair them."""
    changes: Changes


class Release(_OptionalRelease):
    system: System
    title: str
    """The system's name in messages, which is also that of its repository."""
    module: str
    """The trainer's entry point."""
    library: ConfigLibrary
    detect: Detection
    trainer_shape: list[str]
    """The sections that a config must have for the trainer's checks to apply."""
    whole_file: list[str]
    """A YAML file with all these keys is taken to be a whole job."""

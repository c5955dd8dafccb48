"""What `verlc profiles` shows: a profile, its keys, and what changed between two profiles."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verlc.core.errors import InputError
from verlc.core.files import refuse_existing
from verlc.core.suggest import closest_key
from verlc.core.trees import key_and_sections
from verlc.lint.inventory import SiteCounts, count_sites
from verlc.upstream.catalog import all_defaults, defaults_by_engine, entry_points
from verlc.upstream.profiles import Profile
from verlc.upstream.profiles.archive import files_of, read_extraction, write_extraction
from verlc.upstream.profiles.forks import profile_of_path
from verlc.upstream.profiles.functions import changed_files
from verlc.upstream.profiles.history import explain_absence
from verlc.upstream.profiles.release import System

_ByEngine = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class ProfileSummary:
    id: str
    system: System
    module: str
    repository: str | None
    commit: str | None
    wheel: str | None
    digest: str
    base: str | None
    """For a fork, the nearest release."""
    gaps: list[str]
    """The parts of a fork that could not be read."""
    changed_files: list[str]
    """The files that a fork has edited, among those that verlc's checks rest on."""


@dataclass(frozen=True)
class ProfileList:
    profiles: list[ProfileSummary]


@dataclass(frozen=True)
class KeyDefault:
    key: str
    default: Any


@dataclass(frozen=True)
class EngineKey(KeyDefault):
    engines: list[str]


@dataclass(frozen=True)
class ProfileKeys(ProfileSummary):
    engines: list[str]
    entry_points: list[str]
    keys: list[EngineKey]
    sites: SiteCounts
    """The places where upstream refuses, warns or falls back. A fork has its base's."""


@dataclass(frozen=True)
class ExtractedProfile(ProfileSummary):
    path: str | None


@dataclass(frozen=True)
class RenamedKey:
    from_: str
    to: str
    kept: bool
    """Whether the old key is still there too."""


@dataclass(frozen=True)
class ChangedDefault:
    key: str
    from_: Any
    to: Any
    engine: str | None
    """Null for the default engine."""


@dataclass(frozen=True)
class ChangedNames:
    added: list[str]
    removed: list[str]


@dataclass(frozen=True)
class ChangedChoices(ChangedNames):
    name: str


@dataclass(frozen=True)
class ProfileDiff:
    from_: ProfileSummary
    to: ProfileSummary
    added: list[KeyDefault]
    removed: list[KeyDefault]
    renamed: list[RenamedKey]
    changed: list[ChangedDefault]
    choices: list[ChangedChoices]
    entry_points: ChangedNames


def summarise(profile: Profile) -> ProfileSummary:
    repository, commit, wheel = map(profile.identity.get, ("repository", "commit", "wheel"))
    identity = profile.id, profile.system, profile.module, repository, commit, wheel, profile.identity["digest"]
    base = profile.base.id if profile.base else None
    return ProfileSummary(*identity, base, list(profile.unread), changed_files(profile))


def keys_with_prefix(profile: Profile, prefix: str) -> ProfileKeys:
    trees = defaults_by_engine(profile)
    values = all_defaults(trees)
    names = sorted(key for key in values if key.startswith(prefix))
    if prefix and not names:
        if absence := explain_absence(prefix.removesuffix("."), profile):
            remedy = f"it was {absence.sentence}"
        else:
            guess = closest_key(prefix.removesuffix("."), values)
            remedy = f"did you mean `{guess}`?" if guess else "leave the prefix out to see the sections"
        raise InputError(f"no key of {profile.id} starts with `{prefix}`", remedy)
    keys = [EngineKey(key, values[key], [engine for engine in trees if key in trees[engine]]) for key in names]
    summary, points, sites = vars(summarise(profile)), entry_points(profile), count_sites(profile)
    return ProfileKeys(**summary, engines=list(trees), entry_points=points, keys=keys, sites=sites)


def extract_profile(path: Path, out: Path | None, origin: Mapping[str, str], *, overwrite: bool) -> ExtractedProfile:
    if out:
        refuse_existing([] if overwrite else [file for file in files_of(out) if file.exists()][:1])
        write_extraction(read_extraction(path), out, origin)
    return ExtractedProfile(**vars(summarise(profile_of_path(out or path))), path=str(out) if out else None)


def compare(old: Profile, new: Profile) -> ProfileDiff:
    if old.system != new.system:
        raise InputError(f"{old.id} and {new.id} are different systems", "compare two releases of verl, or of EasyR1")
    old_trees, new_trees = defaults_by_engine(old), defaults_by_engine(new)
    before, after = all_defaults(old_trees), all_defaults(new_trees)
    removed, added = _only_in(before, after), _only_in(after, before)
    renamed = {twin: key for key in added if (twin := _name_in(old, key)) in before}
    renamed |= {key: twin for key in removed if (twin := _name_in(new, key)) in after}
    # A set of choices that only one side has is code that moved, and says nothing about the accepted names.
    had, has = old.facts("choices"), new.facts("choices")
    choices = (ChangedChoices(*_changes(had[n]["values"], has[n]["values"]), n) for n in sorted(had.keys() & has))
    return ProfileDiff(
        summarise(old),
        summarise(new),
        [KeyDefault(key, after[key]) for key in added if key not in renamed.values()],
        [KeyDefault(key, before[key]) for key in removed if key not in renamed],
        [RenamedKey(key, renamed[key], key in after) for key in sorted(renamed)],
        _changed_defaults(old_trees, new_trees, renamed),
        [change for change in choices if change.added or change.removed],
        ChangedNames(*_changes(entry_points(old), entry_points(new))),
    )


def _only_in(these: Collection[str], others: Collection[str]) -> list[str]:
    """A map that was empty and now has keys is neither added nor removed."""
    return sorted(set(these).difference(*map(key_and_sections, others)))


def _name_in(profile: Profile, key: str) -> str:
    absence = explain_absence(key, profile)
    return (absence and absence.twin) or ""


def _changed_defaults(old: _ByEngine, new: _ByEngine, renamed: Mapping[str, str]) -> list[ChangedDefault]:
    """The two default engines are compared, and then each other engine that both profiles have."""
    first, *others = new
    pairs = [(None, next(iter(old.values())), new[first]), *((e, old[e], new[e]) for e in others if e in old)]
    changes: dict[tuple[str, str, str], ChangedDefault] = {}
    for engine, before, after in pairs:
        for old_key, was in before.items():
            key = renamed.get(old_key, old_key)
            if key in after and after[key] != was:
                changes.setdefault((key, repr(was), repr(after[key])), ChangedDefault(key, was, after[key], engine))
    return sorted(changes.values(), key=lambda change: change.key)


def _changes(before: Collection[str], after: Collection[str]) -> tuple[list[str], list[str]]:
    """The added names, and the removed ones."""
    return sorted({*after} - {*before}), sorted({*before} - {*after})

"""The differences between two jobs, with those in what is learned listed separately."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from verlc.core.trees import is_under, map_text
from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.lint.rules.ignored.known_keys import is_revived
from verlc.recipe.losses import readers_of
from verlc.recipe.normal import RecipeValues, differing, has_foreign_reader, is_learned
from verlc.recipe.problems import is_open
from verlc.tools.diff.renames import RenamedKeys
from verlc.tools.importing.normalised import NormalisedJob, labels_of
from verlc.tools.migrate.rules import changes_of_meaning
from verlc.tools.plan.planned_job import learned_micro_batches
from verlc.upstream.compose.entries import upstream_name
from verlc.upstream.detect.fork_code import differing_parts, fork_code, list_parts
from verlc.upstream.lower.report import BUILT_IN_SCORERS, NO_EFFECT_CLASSES, PLACEMENT_CLASSES, ClassifiedKey
from verlc.upstream.placement import placement_keys


@dataclass(frozen=True)
class JobDifference:
    key: str
    """A recipe's key, a part of upstream's placement, or an upstream key for what neither holds."""
    a: Any
    b: Any
    """Null where the job has no such setting, or it has no effect there."""
    reason: str | None
    """What differs, where the values do not show it."""
    a_keys: list[str] = field(default_factory=list)
    b_keys: list[str] = field(default_factory=list)
    """The upstream keys that the job sets for it."""


@dataclass(frozen=True)
class ComparedJob:
    file: str
    profile: str


@dataclass(frozen=True)
class JobComparison:
    a: ComparedJob
    b: ComparedJob
    learns_alike: bool
    """Whether `learned` is empty."""
    learned: list[JobDifference]
    """The differences that change what is learned."""
    surroundings: list[JobDifference]
    """Those in validation, logging and checkpoints."""
    placement: list[JobDifference]
    """Those in where and in what pieces the job runs."""
    notes: list[str]
    """What the comparison cannot be sure of."""


def compare(a: NormalisedJob, b: NormalisedJob) -> JobComparison:
    left, right = _comparable(a, b), _comparable(b, a)
    found = [
        JobDifference(key, left.get(key), right.get(key), None, _keys_for(a, key), _keys_for(b, key))
        for key in differing(left, right)
        if not (_is_only_offered(key, a, right) or _is_only_offered(key, b, left))
    ]
    learned = [each for each in found if is_learned(each.key)]
    placement = [each for each in found if is_under(each.key, "placement")]
    reporting = [each for each in found if each not in (*learned, *placement)]

    shown = {key for each in found for key in (*each.a_keys, *each.b_keys)}
    # An approximated key can be compared only with the same key of the same system.
    kinds = ("approximate", "unsupported") if a.system == b.system else ("unsupported",)
    beyond = list(_upstream_differences(a, b, kinds, shown))
    listed = {key for each in beyond for key in (*each.a_keys, *each.b_keys)}
    if a.config or b.config:
        placement += [each for each in _placement(a, b) if each.key not in shown | listed]
    learned += [*beyond, *_micro_batches(a, b), *_code(a, b), *_unknown_words(a, b)]
    changes = changes_of_meaning(a.config, b.config) if a.config and b.config else {}
    for key, reason, target in (*_approximations(a, b), *((key, reason, None) for key, reason in changes.items())):
        if key not in listed:
            listed.add(key)
            old, new = (_restored(side.config.get(key), side) if side.config else None for side in (a, b))
            only_reports = ".val_" in key or (target and not is_learned(target))
            (reporting if only_reports else learned).append(JobDifference(key, old, new, reason))
    first, second = (ComparedJob(side.name, side.profile_id) for side in (a, b))
    return JobComparison(first, second, not learned, learned, reporting, placement, list(_notes(a, b)))


def _is_only_offered(key: str, side: NormalisedJob, other: RecipeValues) -> bool:
    """Whether it is a default that one job's own loss or estimator could read, and that the other job does not have."""
    if key in other or not (readers_of(key) and has_foreign_reader(key, side.recipe)):
        return False
    return not _keys_for(side, key)


def _comparable(side: NormalisedJob, other: NormalisedJob) -> RecipeValues:
    recipe = side.recipe
    if side.system != other.system:
        # `UpstreamPlacement` has what upstream shares of a recipe's placement. Checkpointing is upstream's default,
        # so only turning it off counts.
        recipe = {
            key: value
            for key, value in recipe.items()
            if not is_under(key, "placement") or (key.endswith("checkpointing") and value is False)
        }
    elif side.config:
        recipe = recipe | labels_of(side.config)
    return dict(_restored(recipe, side))


def _approximations(a: NormalisedJob, b: NormalisedJob) -> Iterator[tuple[str, str, str | None]]:
    """What only one job does differently from its own recipe: the upstream key, the reason, and the recipe's key."""

    def by_reason(side: NormalisedJob) -> dict[str, ClassifiedKey]:
        # Two systems may give the same reason, each with its own name in it.
        title = side.config.profile.release["title"] if side.config else ""
        return {entry.reason.replace(title, ""): entry for entry in side.fields if entry.kind == "approximate"}

    for name, own, other in (("A", by_reason(a), by_reason(b)), ("B", by_reason(b), by_reason(a))):
        for reason, entry in own.items():
            # The built-in scorers score alike, and a key that is set to null asks for nothing.
            has_effect = entry.reason != BUILT_IN_SCORERS and (entry.value is not None or entry.is_default)
            if has_effect and reason not in other:
                why = entry.reason.replace("the runtime", "the other job") if a.config and b.config else entry.reason
                yield entry.key, f"only in {name}: {why}", entry.target


def _micro_batches(a: NormalisedJob, b: NormalisedJob) -> Iterator[JobDifference]:
    """Their sizes, where both jobs' losses depend on them."""
    if a.job and b.job:
        left, right = learned_micro_batches(a.job), learned_micro_batches(b.job)
        for role, size in left.items():
            if right.get(role, size) != size:
                yield JobDifference(f"{role} micro-batch", size, right[role], None)


def _code(a: NormalisedJob, b: NormalisedJob) -> Iterator[JobDifference]:
    """A fork or an entry point of the user's own may do anything, so it equals only itself."""
    reason, left, right = "the jobs run different code", _fork_code(a), _fork_code(b)
    if left != right:
        only_a, only_b = list_parts(differing_parts(left, right)), list_parts(differing_parts(right, left))
        yield JobDifference("fork", only_a or None, only_b or None, reason)
    if _own_module(a) != _own_module(b):
        yield JobDifference("entry point", _own_module(a), _own_module(b), reason)


def _fork_code(side: NormalisedJob) -> Mapping[str, str]:
    target = side.job.only_target() if side.job else None
    return fork_code(target.choice) if target and target.choice else {}


def _own_module(side: NormalisedJob) -> str | None:
    if side.config is None or side.config.role == "trainer":
        return None
    module, release = side.config.launch.module, side.config.profile.base or side.config.profile
    return None if upstream_name(module) in release.facts("entries") else module.removesuffix(".py").replace("/", ".")


def _unknown_words(a: NormalisedJob, b: NormalisedJob) -> Iterator[JobDifference]:
    """Such as `$EXTRA`, which could set any key."""
    left, right = (
        [_restored(word.text, side) for word in side.config.launch.words if is_unknown(word.text.partition("=")[0])]
        if side.config and side.config.partial
        else []
        for side in (a, b)
    )
    if left != right:
        yield JobDifference("unknown words", left or None, right or None, "give their values with --env")


def _restored(value: Any, side: NormalisedJob) -> Any:
    """Two unknowns are the same if their shell expressions are. `~` is the same as `$HOME`."""

    def restored(text: str) -> str:
        text = PLACEHOLDER.sub(lambda found: side.unknowns.get(found[0], found[0]), text)
        home = next(filter(text.startswith, ("~/", f"{Path.home()}/")), None)
        return "${HOME}/" + text.removeprefix(home) if home else text

    return map_text(value, restored)


def _keys_for(side: NormalisedJob, key: str) -> list[str]:
    carried = (entry for entry in side.fields if entry.kind not in NO_EFFECT_CLASSES)
    return [entry.key for entry in carried if entry.target and is_under(key, entry.target)]


def _classed(side: NormalisedJob, kinds: Iterable[str]) -> dict[str, Any]:
    def kind_of(entry: ClassifiedKey) -> str:
        is_read = entry.kind == "ignored-upstream" and side.config and is_revived(entry.key, side.config)
        return "unsupported" if is_read else entry.kind

    return {entry.key: _restored(entry.value, side) for entry in side.fields if kind_of(entry) in kinds}


def _upstream_differences(
    a: NormalisedJob, b: NormalisedJob, kinds: Iterable[str], covered: Collection[str]
) -> Iterator[JobDifference]:
    """Among the keys of these classes that are not `covered`. Within one system, both jobs have a value for each."""
    left, right = _ClassedKeys(a, b, kinds), _ClassedKeys(b, a, kinds)
    for name in left.written | right.written:
        a_keys, b_keys = ([side.written[name]] if name in side.written else [] for side in (left, right))
        if not any(key in covered for key in (name, *a_keys, *b_keys)) and left.value(name) != right.value(name):
            yield JobDifference([*b_keys, *a_keys][0], left.value(name), right.value(name), None, a_keys, b_keys)


class _ClassedKeys:
    """One job's keys of some classes, by the names that it shares with the other job."""

    def __init__(self, side: NormalisedJob, other: NormalisedJob, kinds: Iterable[str]) -> None:
        self._side, self._values = side, _classed(side, kinds)
        self._keys = RenamedKeys(side.config, other.config) if side.config and side.system == other.system else None
        self.written = {self._keys.name(key) if self._keys else key: key for key in self._values}
        ignored = _classed(side, ("ignored-upstream",))
        self._unread = {self._keys.name(key) for key in ignored} if self._keys else set()

    def value(self, name: str) -> Any:
        if name in self.written:
            return self._values[self.written[name]]
        return _restored(self._keys.value(name), self._side) if self._keys and name not in self._unread else None


def _placement(a: NormalisedJob, b: NormalisedJob) -> Iterator[JobDifference]:
    left, right = (_restored(asdict(side.placement), side) for side in (a, b))
    yield from (JobDifference(name, left[name], right[name], None) for name in left if left[name] != right[name])
    if a.config and b.config and a.system == b.system:
        rows = [*placement_keys(a.config.profile).values(), *placement_keys(b.config.profile).values()]
        yield from _upstream_differences(a, b, PLACEMENT_CLASSES, {key.lstrip("+") for keys in rows for key in keys})


def _notes(a: NormalisedJob, b: NormalisedJob) -> Iterator[str]:
    names = (a.name, b.name) if a.name != b.name else "AB"
    for name, side in zip(names, (a, b), strict=True):
        yield from (f"{name}: {note}" for note in side.notes)
        unbound = [entry.key for entry in side.fields if entry.needs_a_variable]
        if unknown := [*(key for key, value in side.recipe.items() if is_open(value) and is_learned(key)), *unbound]:
            yield f"{name}: verlc cannot know {', '.join(f'`{key}`' for key in unknown)} (see --env)"

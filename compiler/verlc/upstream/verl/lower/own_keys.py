"""Which of a job's keys reach its own code as `config`, and which only its own trainer could act on."""

from functools import cache

from verlc.core.trees import is_under, key_and_sections, nest
from verlc.recipe.fields import recipe_fields
from verlc.recipe.problems import is_open
from verlc.recipe.references import config_key
from verlc.recipe.verl_names import DERIVED_DATA_KEYS, FIELDS
from verlc.upstream.compose.sys_path import sys_path_of
from verlc.upstream.lower.classify import FORKS_TRAINER, verdict_for
from verlc.upstream.lower.forks import defaults_of, is_upstreams
from verlc.upstream.lower.state import CodeLine, Lowering
from verlc.upstream.profiles import Profile
from verlc.upstream.verl.lower.own_code import DATASET, REGISTRIES, SECTIONS
from verlc.upstream.verl.own_source import OwnDefinition, registered_in

# verl's own dataset class, which most others extend, reads these.
_READ_BY_THE_BASE_CLASS = {"cache_dir", "reward_fn_key"}


def put_own_keys(job: Lowering, found: dict[str, OwnDefinition | None]) -> None:
    """`found` is what `put_own_code` gave."""
    for field, code in found.items():
        section = SECTIONS[field]
        keys = [key for key in job.config.values if is_under(key, section) and not is_under(key, DATASET)]
        given = {key.removeprefix(f"{section}."): key for key in keys if _reaches(job, field, code, key)}
        job.recipe[config_key(field)] = nest({name: job.written(key) for name, key in given.items()})
        for name, key in given.items():
            _note_given(job, key, f"{config_key(field)}.{name}", code)
    for key in [key for key in (*job.settings, *sorted(job.fork_keys)) if key not in job.verdicts]:
        if is_under(key, *(SECTIONS[field] for field in REGISTRIES)) and _is_own(job, key):
            _note_other(job, key)


def _note_given(job: Lowering, key: str, target: str, code: OwnDefinition | None) -> None:
    if key in job.dead:
        del job.dead[key], job.verdicts[key]
    job.note(key, "exact", "the job's own code finds it in `config`", target)
    if is_open(value := job.written(key)):
        job.need(target, key, job.why_open(value))
    for reader in job.own_code.readers(key) if _is_own(job, key) else ():
        if not (code and code.holds(*reader)) and not _unused_function_at(job, reader):
            reason = f"the job's own trainer reads it too, at {reader}"
            job.note(key, "unsupported", reason, feature=FORKS_TRAINER, spread=False)


def _note_other(job: Lowering, key: str) -> None:
    is_set = key in job.settings
    # A fork's switch that is on by default changes the job as much as one that the user turns on. One
    # inside a section of the fork's own belongs to a feature that something else turns on.
    is_on = job.get(key) is True and _own_part(job, key) == key.rpartition(".")[2]
    if not (is_set or is_on) or (verdict := verdict_for(job, key)).kind != "unsupported":
        return
    functions = [_unused_function_at(job, reader) for reader in job.own_code.readers(key)]
    if functions and all(functions):
        job.note(key, "ignored-upstream", f"only `{functions[0]}` reads it, and the job does not use that function")
    elif not is_set and verdict.feature == FORKS_TRAINER:
        job.verdicts[key] = verdict


def _unused_function_at(job: Lowering, place: CodeLine) -> str | None:
    """The name of the registered function that the line belongs to, unless the job's loss or estimator uses it."""
    sys_path = sys_path_of(job.config.launch, job.config.profile)
    holders = {
        function.node.name: name == job.get(job.key(field))
        for field, registry in REGISTRIES.items()
        for name, function in registered_in(place.file, registry.decorator, sys_path)
        if function.holds(*place)
    }
    return None if any(holders.values()) else next(iter(holders), None)


@cache
def _keys_and_sections(profile: Profile) -> frozenset[str]:
    return frozenset(section for key in defaults_of(profile) for section in key_and_sections(key))


def _own_part(job: Lowering, key: str) -> str | None:
    """The first name in the key that the job's release does not have there."""
    stock = _keys_and_sections(job.config.profile.base or job.config.profile)
    return next((each.rpartition(".")[2] for each in reversed([*key_and_sections(key)]) if each not in stock), None)


def _is_own(job: Lowering, key: str) -> bool:
    return bool(_own_part(job, key)) and not is_upstreams(key, job.config.profile)


def _reaches(job: Lowering, field: str, code: OwnDefinition | None, key: str) -> bool:
    """Whether the code reads the key, and would not find the job's value without `config`."""
    name, standard = key.removeprefix(f"{SECTIONS[field]}."), FIELDS[field.partition(".")[0]]
    names, own_part = code.names if code else set(), _own_part(job, key)
    if field == DATASET and is_under(name, *standard, *DERIVED_DATA_KEYS):
        return False
    if field == DATASET and own_part not in names:
        # An installed base class may read any key that nothing else explains.
        is_unexplained = _is_own(job, key) and key not in job.verdicts and not job.own_code.readers(key)
        return key in job.settings and (is_unexplained or name in names | _READ_BY_THE_BASE_CLASS)
    if its_field := standard.get(name):
        in_recipe = job.recipe.get(its_field, recipe_fields()[its_field].default)
        return job.written(key) not in (None, in_recipe) and names.issuperset(name.split("."))
    return own_part in names if own_part else names.issuperset(name.split("."))

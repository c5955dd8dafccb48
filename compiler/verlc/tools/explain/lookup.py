"""From what a user typed to the key that they mean."""

from collections.abc import Callable, Iterable, Sequence

from verlc.core.errors import InputError
from verlc.core.suggest import closest, closest_key
from verlc.lint.expression import expressions
from verlc.tools.explain.glossary import entry_for
from verlc.tools.explain.stock import find_key, is_field, trainer_configs
from verlc.upstream.profiles import Profile
from verlc.upstream.profiles.index import index_of


def match_key(typed: str, profiles: Sequence[Profile]) -> tuple[str, Profile, list[str]]:
    """The key, its profile, and the trainer's other keys that end as the user's text does.

    A whole key wins over the end of one. Of two profiles that have it, the first wins.
    """
    ends = _ending(typed, profiles, _trainer_keys)
    for profile in profiles:
        if _is_whole_key(typed, profile):
            return typed, profile, list(ends)
    for profile in profiles:
        # People leave out the workers' section when they say `rollout.n`.
        workers = expressions(profile).path("rollout").partition(".")[0]
        if (key := f"{workers}.{typed}") in ends:
            return key, ends[key], [other for other in ends if other != key]
    for profile in profiles if "." in typed or not ends else ():
        if len(ends) != 1 and _may_be_key(typed, profile):
            return typed, profile, list(ends)
    ends = ends or _ending(typed, profiles, lambda profile: index_of(profile.system).keys)
    ends = ends or _ending(typed, profiles, _keys_of_any_release)
    if not ends:
        raise _no_such_key(typed, profiles)
    # Of a key and those that copy it, the user means the one that is worth setting.
    leaders = [key for key, profile in ends.items() if not _follows_any(key, profile, ends)] or list(ends)
    if len(leaders) > 1:
        listing = "".join(f"\n  {key}  ({profile.system})" for key, profile in ends.items())
        raise InputError(f"{len(ends)} keys end in `{typed}`", f"name one of them:{listing}")
    return leaders[0], ends[leaders[0]], [key for key in ends if key != leaders[0]]


def _ending(typed: str, profiles: Sequence[Profile], keys_of: Callable[[Profile], Iterable[str]]) -> dict[str, Profile]:
    """Each key that ends in the text, with the first profile that has it."""
    found = {key: profile for profile in reversed(profiles) for key in keys_of(profile) if key.endswith(f".{typed}")}
    return dict(sorted(found.items()))


def _trainer_keys(profile: Profile) -> list[str]:
    return [key for _, config in trainer_configs(profile) for key in config.values]


def _keys_of_any_release(profile: Profile) -> set[str]:
    index = index_of(profile.system)
    return set(index.keys).union(*index.module_keys.values())


def _is_whole_key(key: str, profile: Profile) -> bool:
    """Other entry points have many short keys that only repeat the trainer's, so theirs count only if described."""
    stock = find_key(key, profile)
    if stock is None:
        return key in index_of(profile.system).keys
    return stock.config.role == "trainer" or bool(entry_for(key, profile.system))


def _may_be_key(key: str, profile: Profile) -> bool:
    return key in _keys_of_any_release(profile) or bool(entry_for(key, profile.system)) or is_field(key, profile)


def _follows_any(key: str, profile: Profile, keys: Iterable[str]) -> bool:
    stock = find_key(key, profile)
    return stock is not None and not set(stock.follows).isdisjoint(keys)


def _no_such_key(typed: str, profiles: Sequence[Profile]) -> InputError:
    dots, keys = typed.count("."), list(dict.fromkeys(key for profile in profiles for key in _trainer_keys(profile)))
    endings = {".".join(key.split(".")[-dots - 1 :]) for key in keys}
    guess = closest_key(typed, keys) or closest(typed, sorted(endings))
    remedy = f"did you mean `{guess}`?" if guess else f"`verlc profiles show {profiles[0].id} PREFIX` lists the keys"
    systems = " or ".join(profile.system for profile in profiles)
    return InputError(f"`{typed}` is neither a rule nor a key of {systems}", remedy)

"""Composing a launch's config against a profile, exactly as upstream would, or saying why that cannot be done."""

import re

from verlc.core.diagnostics import Rule
from verlc.core.suggest import closest
from verlc.core.unknown import is_unknown
from verlc.frontend.launch import Analysis, Launch, Word
from verlc.upstream.compose.entries import CONFIG_WORD, find_entry, own_program
from verlc.upstream.compose.state import ComposeState
from verlc.upstream.config import Config
from verlc.upstream.dialect import dialect_of
from verlc.upstream.profiles import Profile, load_profile, profile_ids

CONFIG_LIMIT = Rule(
    "config-limit",
    "error",
    """A composed config nests too deeply to be checked.

    Each file and value may nest 64 levels deep, but config groups and interpolations can stack them on each other.
    verlc does not check a config that ends up hundreds of levels deep. This is a limit of verlc; no real job comes
    near it.""",
)
MISSING_MODULE = Rule(
    "missing-module",
    "error",
    """The script starts a `verl` module that this release does not have.

    The script starts a module under `verl` that this release does not have, so Python stops at once. Entry points
    come and go between releases; the message names those that have this one.""",
)
UNCHECKED_MODULE = Rule(
    "unchecked-module",
    "warning",
    """The script starts a module whose config cannot be worked out.

    The script starts a module that is not on this machine, or one that picks its config as it runs. verlc imports
    nothing, so it cannot know which keys exist, and checks only the overrides' syntax. Run verlc from the project
    that holds the module.""",
)


def compose(launch: Launch, profile: Profile, analysis: Analysis) -> Config | None:
    """The launch's config, or None if none can be had. What is found on the way is added to `analysis`."""
    entry, composer = find_entry(launch, profile), dialect_of(profile).composer
    state = ComposeState(launch, profile, analysis, entry)
    try:
        if entry:
            return composer.compose(state)
        if _report_module(state):
            composer.check_syntax(state, _overrides_among(launch.words))
    except RecursionError:
        # Each file and word is limited in depth, but they can be stacked on each other.
        state.report(CONFIG_LIMIT, None, "the config nests hundreds of levels deep", help="flatten it")
    return None


def _report_module(state: ComposeState) -> bool:
    """Say why the config is unknown. False if the module is missing, so that its words do not matter."""
    launch, profile, module = state.launch, state.profile, state.launch.module
    program = own_program(launch, module, profile)
    remedy = _other_releases(profile, module)
    if program:
        elsewhere = f"builds its config from code that is neither in this project nor in {state.release}"
        cause = program.obstacle or elsewhere
        remedy = program.delegate and _other_releases(profile, program.delegate)
    elif is_unknown(module):
        cause, remedy = "depends on a value that is not known", "give the variable with `--env NAME=VALUE`"
    elif module in profile.facts("modules"):
        cause, remedy = f"is no entry point of {state.release} that takes a config", None
    elif module.startswith("verl.") and not module.endswith(".py"):
        message = f"{state.release} has no module `{module}`"
        state.report(MISSING_MODULE, None, message, [module], remedy or _guess(profile, module))
        return False
    elif module.startswith("recipe."):
        cause = f"is not in {state.release}, nor in a `recipe` folder of this project"
        remedy = "; ".join(filter(None, [remedy, "if your recipes are a submodule, fetch it"]))
    else:
        cause, remedy = "was not found", "run verlc in the project that holds it"
    by_hand = "if it passes the overrides on to verl's trainer, check them with `verlc lint -- OVERRIDES`"
    message = f"`{module}` {cause}, so its keys and values went unchecked, except for the overrides' syntax"
    state.report(UNCHECKED_MODULE, None, message, help=remedy or by_hand)
    return True


def _overrides_among(words: tuple[Word, ...]) -> list[Word]:
    """Without the flags and their values, since the module may have a parser of its own."""
    kept, within, previous = [], False, ""
    for word in words:
        is_flag_value = previous.startswith("-") and "=" not in previous
        if word.text.startswith("-") or is_flag_value:
            within = False
        elif within := within or bool(re.match(CONFIG_WORD, word.text)):
            kept.append(word)
        previous = word.text
    return kept


def _other_releases(profile: Profile, module: str) -> str | None:
    """What does the module's job in this release, and which releases have the module itself."""
    families = profile.release.get("same_job", ())
    others = (other for family in families if module in family for other in family)
    successor = next((other for other in others if other in profile.facts("modules")), None)
    having = [name for name in reversed(profile_ids(profile.system)) if module in load_profile(name).facts("modules")]
    parts = [f"its job is done by `{successor}` here, whose keys may differ"] if successor else []
    if having:
        parts.append(f"it is in {having[0]} " + ("only" if len(having) == 1 else f"to {having[-1]}"))
    return "; ".join(parts) or None


def _guess(profile: Profile, module: str) -> str:
    known = [profile.module, *profile.facts("entries")]
    package, _, name = module.rpartition(".")
    beside = closest(name, [other.removeprefix(f"{package}.") for other in known if other.startswith(f"{package}.")])
    guess = f"{package}.{beside}" if beside else closest(module, [other for other in known if other.endswith(name)])
    return f"did you mean `{guess}`?" if guess else "if it belongs to a fork, run verlc in the fork's folder"

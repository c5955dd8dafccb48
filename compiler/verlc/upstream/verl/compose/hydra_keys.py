"""Words that configure Hydra itself. They never reach the trainer, but Hydra refuses a key that it lacks."""

from typing import Any

from verlc.core.suggest import closest
from verlc.upstream.compose.state import UNKNOWN_KEY, ComposeState
from verlc.upstream.compose.words import ParsedWord

# None stands for a value, or for a section whose keys depend on Hydra's plugins and logging configs.
_KEYS: dict[str, Any] = {
    "run": {"dir": None},
    "sweep": {"dir": None, "subdir": None},
    "job": dict.fromkeys(
        ("name", "chdir", "override_dirname", "id", "num", "config_name", "env_set", "env_copy", "config")
    ),
    **dict.fromkeys(("mode", "searchpath", "output_subdir", "verbose", "overrides", "runtime", "callbacks", "env")),
    **dict.fromkeys(("launcher", "sweeper", "help", "hydra_help", "hydra_logging", "job_logging")),
}


def is_hydra_word(parsed: ParsedWord) -> bool:
    return parsed.override.key.startswith(("hydra.", "hydra/")) or parsed.override.key == "hydra"


def check_hydra_word(state: ComposeState, parsed: ParsedWord) -> None:
    if parsed.override.action != "set":
        return
    key, section = parsed.override.key, _KEYS
    names = key.split(".")
    for depth, name in enumerate(names[1:], 1):
        if name not in section:
            guess = closest(name, section)
            remedy = f"did you mean `{'.'.join([*names[:depth], guess])}`?" if guess else None
            state.report(UNKNOWN_KEY, state.at_key(parsed.word), f"Hydra has no setting `{key}`", [key], remedy)
        if not (section := section.get(name, {})):
            return

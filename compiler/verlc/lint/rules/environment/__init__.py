"""Environment variables that break the job or never reach it. The facts are in `environment.toml`."""

from verlc.core.diagnostics import Diagnostic
from verlc.upstream.config import Config

__all__ = ["check"]

_WATCHED = ("VISIBLE_DEVICES", "ALLOC_CONF", "VLLM_", "VERL_LOGGING", "NCCL_", "TOKENIZERS_", "MAX_CONNECTIONS")


def check(config: Config) -> list[Diagnostic]:
    """Many scripts set no such variable, and need not pay for loading the rules."""
    names = " ".join([*config.launch.exports, *config.launch.environment.variables])
    is_relevant = any(part in names for part in _WATCHED) or config.get("ray_kwargs.ray_init.runtime_env")
    if config.role == "other" or not is_relevant:
        return []
    from verlc.lint.rules.environment import variables

    return variables.check(config)

"""Do the versions that the job names for its libraries work with the release and the model?"""

from verlc.core.diagnostics import Rule, Severity
from verlc.lint.expression import holds
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.view import View

LIBRARY_VERSION = Rule(
    "library-version",
    "error",
    """A library's version does not work with the release or the model.

    The version comes from the script's own `pip install` or image, from the installed packages with `--inherit-env`,
    or from the project's lock and requirements files. It is an error if the release is known to fail with it. For
    example, verl up to 0.7.0 imports a class that transformers 5 has removed (`verl/utils/model.py`).

    It is a warning if the version is only outside those that the release's `setup.py`, images and CI name, or if
    only the project's files name it.""",
)

_ENGINES = ("vllm", "sglang")
# By the start of a model type, the first versions that have it. The first match counts.
_MODEL_SUPPORT = {
    "qwen3_5": {"transformers": "5.2", "vllm": "0.17"},
    "qwen3_vl": {"transformers": "4.57", "vllm": "0.11"},
    "qwen3_next": {"transformers": "4.57", "vllm": "0.10.2"},
    "qwen3": {"transformers": "4.51", "vllm": "0.8.4"},
    "qwen2_5_vl": {"transformers": "4.49", "vllm": "0.7.2"},
    "gpt_oss": {"transformers": "4.55", "vllm": "0.10.1"},
    "gemma3": {"transformers": "4.50", "vllm": "0.8"},
}


def check(job: LocalJob) -> None:
    facts, view = job.overlay["libraries"], View(job.config)
    others = (limit for limit in facts["limits"].values() if limit["library"] not in facts["tested"])
    for library in dict.fromkeys(
        [*facts["tested"], *(each["library"] for each in others if holds(each["when"], view))]
    ):
        if library not in _ENGINES or library == job.value(f"{job.rollout}.name"):
            job.run(_check_library, library)


def _check_library(job: LocalJob, library: str) -> None:
    fact, facts, profile = job.fact(f"version.{library}"), job.overlay["libraries"], job.config.profile
    # A fork's own requirements say more about it than the release that it is nearest to.
    if profile.base and fact.doubt:
        return
    release, view, versions = (profile.base or profile).id, View(job.config), fact.value

    def report(reason: str, works: str, doubt: str, severity: Severity | None = None) -> None:
        message, remedy = f"the job has {versions}, but {reason}", f"use `{library}{works}`"
        job.report(LIBRARY_VERSION, message, [library], remedy, severity=severity, position=fact.position, doubt=doubt)

    tested = facts["tested"].get(library, "")
    for limit in (limit for limit in facts["limits"].values() if limit["library"] == library):
        if versions.is_outside(limit["works"]) and holds(limit.get("when", "True"), view):
            doubt = "the fork may have changed that" if profile.base else fact.doubt
            report(f"{release} {limit['because']}", limit["works"], doubt)
            return
    if not (profile.base or fact.doubt) and versions.is_outside(tested):
        report(f"{release} names only `{tested}`", tested, "", "warning")
        return
    model = job.fact("hf.model_type")
    first = next((each for start, each in _MODEL_SUPPORT.items() if str(model.value).startswith(start)), {})
    if library in first and versions.is_outside(works := f">={first[library]}"):
        # vLLM can fall back on the model's code in transformers.
        severity: Severity | None = "warning" if library in _ENGINES else None
        report(f"the model type `{model.value}` came with {first[library]}", works, fact.doubt or model.doubt, severity)

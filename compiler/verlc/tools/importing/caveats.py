"""What an import cannot be sure of: code that verlc has not read, and words that it could not apply."""

from __future__ import annotations

from collections.abc import Iterator

from verlc.core.trees import is_under
from verlc.core.unknown import is_unknown
from verlc.upstream.config import Config
from verlc.upstream.detect import Choice
from verlc.upstream.lower.report import ClassifiedKey, Verdict
from verlc.upstream.lower.state import Lowering


def caveats_of(job: Lowering, choice: Choice | None) -> Iterator[str]:
    profile, module = job.config.profile, job.config.launch.module
    release = (profile.base or profile).id
    if choice and choice.guessed:
        yield f"{release} is only a guess, and the maths depends on the release; name yours with --profile"
    if profile.base:
        yield f"the job runs a fork, whose code may do anything; the recipe has the maths of {release}"
    if job.entry is None:
        yield f"`{module}` is an entry point of its own, which may do anything; the recipe has the maths of {release}"


def foreign_trainer(job: Lowering) -> Iterator[ClassifiedKey]:
    """One of upstream's other trainers, if its loop is not the runtime's."""
    if job.entry and job.entry.unsupported:
        launch = job.config.launch
        verdict = Verdict("unsupported", job.entry.unsupported, feature=job.entry.feature)
        yield ClassifiedKey("module", launch.module, verdict, launch.position)


def unapplied_words(job: Lowering, config: Config) -> Iterator[ClassifiedKey]:
    """Words that composing skipped without an error. `config` is the job's as composed."""
    explained = False
    for word in config.launch.words:
        key = word.text.partition("=")[0].lstrip("+~")
        if any(is_under(setting.key, key) for setting in config.settings):
            continue
        if is_unknown(key) and config.partial:
            reason = f"{job.why_open(key)}, and it could set any key; give it a value, even an empty one"
            verdict = Verdict("needs-input", reason)
        elif is_unknown(word.text) and (config.partial or key in config.doubtful):
            verdict = Verdict("needs-input", f"{job.why_open(word.text)}, and it chooses the values of other keys")
        elif key in config.doubtful:
            verdict = Verdict("needs-input", "verlc cannot apply it while part of the config is unknown")
        else:
            continue
        explained |= is_unknown(word.text)
        yield ClassifiedKey(key, word.text if is_unknown(key) else word.text.partition("=")[2], verdict, word.position)
    if config.partial and not explained:
        verdict = Verdict(
            "unsupported",
            "verlc cannot read part of the config, which could set any key",
            feature="a config that is out of sight",
        )
        yield ClassifiedKey("module", config.launch.module, verdict, config.launch.position)

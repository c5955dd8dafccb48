"""What an import cannot vouch for: code that verlc has not read, and words that it could not apply."""

from __future__ import annotations

from collections.abc import Iterator

from verlc.core.unknown import is_unknown
from verlc.upstream.config import Config
from verlc.upstream.detect import Choice
from verlc.upstream.lower.classify import Field
from verlc.upstream.lower.state import Lowering, Verdict


def caveats_of(job: Lowering, choice: Choice | None) -> Iterator[str]:
    profile, module = job.config.profile, job.config.launch.module
    release = (profile.base or profile).id
    if choice and choice.guessed:
        yield f"{release} is only a guess, and the maths depends on the release; name yours with --profile"
    if profile.base:
        yield f"the job runs a fork, whose code may do anything; the recipe has the maths of {release}"
    if job.entry is None:
        yield f"`{module}` is an entry point of its own, which may do anything; the recipe has the maths of {release}"


def foreign_trainer(job: Lowering) -> Iterator[Field]:
    """One of upstream's other trainers, if its loop is not the runtime's."""
    if job.entry and job.entry.unsupported:
        launch = job.config.launch
        verdict = Verdict("unsupported", job.entry.unsupported, feature=job.entry.feature)
        yield Field("module", launch.module, verdict, launch.position, is_default=False)


def unapplied_words(job: Lowering, config: Config) -> Iterator[Field]:
    """Words that composing passed over without an error. `config` is the job's as composed."""
    applied = [f"{setting.key}." for setting in config.settings]
    explained = False
    for word in config.launch.words:
        key = word.text.partition("=")[0].lstrip("+~")
        if any(other.startswith(f"{key}.") for other in applied):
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
        yield Field(key, word.text if is_unknown(key) else word.text.partition("=")[2], verdict, word.position, False)
    if config.partial and not explained:
        verdict = Verdict(
            "unsupported",
            "part of the config is out of sight, and could set any key",
            feature="a config that is out of sight",
        )
        yield Field("module", config.launch.module, verdict, config.launch.position, is_default=False)

"""One failure of a log, explained for one job: from `lint`'s records, upstream's sites, or where it came from."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from verlc.core.diagnostics import Diagnostic, errors_in
from verlc.tools.diagnose.failed_job import FailedJob
from verlc.tools.diagnose.libraries import distribution, mismatch
from verlc.tools.diagnose.records import Record, records_of, without_values
from verlc.tools.diagnose.scan import Occurrence
from verlc.tools.diagnose.signatures import UNRECOGNISED, Signature, chosen_by_code
from verlc.tools.diagnose.sites import keys_read, site_of

_MOST_KEYS = 8
_MOST_FINDINGS = 3
_NEAR = 4
"""So many of upstream's innermost frames count as where a failure is. Those further out are in every traceback."""


@dataclass
class Explanation:
    signature: Signature
    keys: list[str] = field(default_factory=list)
    lint: list[Diagnostic] = field(default_factory=list)


def explain(seen: Occurrence, job: FailedJob) -> Explanation:
    frames = seen.traceback.inward
    near = [frame for frame in frames if frame.is_upstream][:_NEAR]
    is_known = seen.signature is not UNRECOGNISED and not _is_a_librarys_field(seen, job)
    site = site_of(seen.text, frames, job.releases)
    site_keys = job.written_first(site.keys) + job.written_first(site.context) if site else []
    # A message that has a record of its own also holds advice, and paths, that are beside the point.
    statements = [frame.statement for frame in [*frames[:1], *near[:1]]]
    named = [] if is_known and seen.signature.keys else job.named_in("\n".join([seen.text, *statements]))

    records = [record for release in job.releases[:1] for record in records_of(release)]
    logged = [each for release in job.releases for each in records_of(release) if _is_logged(each, seen.text)]
    placed = [each for each in records if each.is_raised_in(frames)]
    cited = [each for each in records if each.cites(near)]
    found = {each: finding for each in (*logged, *placed, *cited) if (finding := each.finding_in(job.diagnostics))}

    def signatures() -> Iterator[Signature]:
        """From the most certain to the least."""
        if is_known:
            yield from (_of_record(each, found.get(each), job) for each in logged if each.fixed and each in found)
            yield seen.signature
        certain = [each for each in found if each in logged or each in placed]
        yield from (_of_record(each, found.get(each), job) for each in [*certain, *logged])
        yield from _of_library(seen, job)
        yield from (_of_record(each, found[each], job) for each in found if each.cites(near[:1]))
        if not job.values:
            yield from (_of_record(each, None, job) for each in placed)
        if "NoneType" in seen.text and (unset := [key for key in named if job.values.get(key, ...) is None]):
            yield replace(_fallback("setting-null"), keys=" ".join(unset))
        if site and (site_keys or named):
            check = _fallback("upstream-check")
            yield replace(check, title=f"upstream's check in `{site.function}` failed", source=site.file)
        for frame in frames:
            place = f"{frame.file}:{frame.function}"
            yield from (each for each in chosen_by_code("fallbacks").values() if re.search(each.frames or "^$", place))
        yield UNRECOGNISED

    signature = next(signatures())
    keys = [*named, *site_keys, *job.keys(signature.keys)]
    if is_known:
        own = job.keys(signature.keys)
        keys = [*own, *(filter(job.is_written, site_keys) if own else site_keys), *named]
    elif signature.frames or signature is UNRECOGNISED or not keys:
        read = job.written_first(keys_read(near, job.releases))
        keys += read if signature is UNRECOGNISED else filter(job.is_written, read)
    keys = list(dict.fromkeys(keys))

    related = [each for each in job.diagnostics if each.severity != "info" and set(each.keys[:1]) & set(keys)]
    # An error is certain to stop the job, so it is worth seeing wherever the failure may be the config's.
    others = errors_in(job.diagnostics) if signature.lint or (not is_known and _is_whole(job)) else []
    lint = [*found.values(), *errors_in(related), *others, *related]
    if is_known and (unconfirmed := [each for each in logged if each.id != signature.id and each not in found]):
        record = _of_record(unconfirmed[0], None, job)
        cause = f"{signature.cause} In this release the message can also mean that {record.title}. {record.remedy}"
        signature = replace(signature, cause=cause)
    return Explanation(signature, keys[:_MOST_KEYS], list(dict.fromkeys(lint))[:_MOST_FINDINGS])


def _fallback(name: str) -> Signature:
    return chosen_by_code("fallbacks")[name]


def _is_logged(record: Record, message: str) -> bool:
    return any(fragment in message for fragment in record.log)


def _is_whole(job: FailedJob) -> bool:
    """What the log echoes may be for an entry point with keys of its own."""
    return job.known is not None and job.known.origin == "input"


def _is_a_librarys_field(seen: Occurrence, job: FailedJob) -> bool:
    """Megatron's and vLLM's configs refuse an argument in the same words as upstream's."""
    return seen.signature.id == "config-field" and bool(mismatch(seen.text, seen.traceback.inward, job.releases))


def _of_record(record: Record, finding: Diagnostic | None, job: FailedJob) -> Signature:
    says, help = (without_values(text, job.releases[0]) for text in (record.says, record.help))
    if finding:
        says, help = finding.message, finding.help or help
    cause = f"This is a bug in upstream, and {record.fixed}." if record.fixed else "The job's settings cause this."
    keys = " ".join([*(finding.keys if finding else ()), record.keys])
    remedy = f"{help[:1].upper()}{help[1:]}."
    return Signature(record.id, says, cause, remedy, record.source, lint=bool(finding) or not record.fixed, keys=keys)


def _of_library(seen: Occurrence, job: FailedJob) -> Iterator[Signature]:
    frames = seen.traceback.inward
    if not (found := mismatch(seen.text, frames, job.releases)):
        return
    library, lack = found
    user = next((distribution(each.file.replace("/", ".")) for each in frames if each.package), None)
    if not lack:
        yield replace(_fallback("library-missing"), title=f"the package {library} is not installed", libraries=library)
        return
    general = _fallback("library-version")
    suits = f"does not suit {user}" if user and user != library else "does not suit the code that uses it"
    yield replace(
        general,
        title=f"the installed version of {library} {suits}",
        cause=f"It {lack}. {general.cause}",
        libraries=f"{library} {user or ''}",
    )

"""The words after the module that launch a job as it was given."""

from verlc.core.source import Position
from verlc.lint.job import Job
from verlc.upstream.dialect import dialect_of
from verlc.upstream.targets import Target


def launch_words(job: Job, target: Target) -> list[str]:
    launch, words = target.launch, [word.text for word in target.launch.words]
    if launch.document is None or target.config is None:
        return words
    profile = target.config.profile
    return [*map(job.secrets.mask, dialect_of(profile).composer.document_words(launch, profile)), *words]


def split_unknowns(job: Job, target: Target) -> set[str]:
    """The words that the script writes as a bare `$X`, and that may so be any number of overrides."""

    def is_quoted(place: Position) -> bool:
        line = job.analysis.sources[place.file].line(place.line)
        return '"' in line[max(0, place.column - 2) : place.column]

    return {
        word.text for word in target.launch.words if word.text in job.analysis.unknowns and not is_quoted(word.position)
    }

"""Overrides for a script that does not pass `"$@"` on to its trainer, as EasyR1's examples do not."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from verlc.compose import compose
from verlc.job import Job
from verlc.launch import Assumption, Word
from verlc.masking import mask_config, mask_reading
from verlc.source import COMMAND_LINE, Position

# A word without a dotted key may be meant for the script itself.
_OVERRIDE = re.compile(r"[+~]*\w+(\.[\w-]+)+(=|$)")


def with_overrides(job: Job, words: Sequence[str]) -> Job:
    """The job with each override that the script left behind added to its launch."""
    target = job.only_target()
    if not job.is_script or not target or not target.config:
        return job
    passed = {word.text for word in target.launch.words}
    left = [
        Word(masked, Position(COMMAND_LINE, line, 1, len(text)))
        for line, text in enumerate(words, 1)
        if _OVERRIDE.match(text)
        and ("=" in text or text[0] == "~")
        and (masked := job.secrets.mask(text)) not in passed
    ]
    if not left:
        return job
    launch, reading = replace(target.launch, words=(*target.launch.words, *left)), job.reading
    config = compose(launch, target.config.profile, reading)
    message = "the script does not pass on the overrides after `--`, so they are added to its command"
    reading.assumptions = [*dict.fromkeys(reading.assumptions), Assumption(message, launch.position)]
    mask_reading(reading, job.secrets)
    return replace(job, targets=(replace(target, launch=launch, config=mask_config(config, job.secrets)),))

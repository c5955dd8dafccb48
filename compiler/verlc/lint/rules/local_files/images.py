"""Do a prompt's images fit in its token limit, once EasyR1 has resized them?"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from verlc.assets.model_config import ModelConfig
from verlc.assets.reading import read_head
from verlc.core.diagnostics import Rule
from verlc.lint.rules.local_files import paths
from verlc.lint.rules.local_files.data import sound_preview
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.rules.local_files.model import actor_config

IMAGE_TOKENS = Rule(
    "image-tokens",
    "error",
    """A prompt's images take more tokens than the prompt may have.

    EasyR1 resizes each image to between `min_pixels` and `max_pixels`, and a Qwen-VL model spends one token on each
    28 x 28 or 32 x 32 pixels (`verl/utils/dataset.py`). If the images outgrow `max_prompt_length`, the filter drops
    their rows. With the filter off, the prompt is cut, and the actor fails on finding fewer image tokens than image
    features.

    The counts are estimates for square images. Local PNG and JPEG files of the first rows are measured.""",
)

_LIMIT, _SMALLEST, _LARGEST = "data.max_prompt_length", "data.min_pixels", "data.max_pixels"
_FILTER = "data.filter_overlong_prompts"
_ROWS_MEASURED = 16
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)


def check(job: LocalJob) -> None:
    if not ((model := actor_config(job)) and model.vision and model.model_type in job.overlay["images"]["model_types"]):
        return
    files = [file for file in paths.data_files(job, paths.TRAIN) if file.path and file.path.is_file()]
    preview, column = sound_preview(files[0]) if files else None, job.value("data.image_key")
    if not job.config.is_stock or (preview and column not in preview.example):
        return
    vision = ModelConfig(model.vision)
    side = vision.size("patch_size") * vision.size("spatial_merge_size")
    limit, smallest = job.size(_LIMIT), job.number(_SMALLEST) or 0
    filters = job.value(_FILTER)
    outcome = "the filter drops such rows" if filters else "the cut leaves images without their tokens"
    clash = f"but `{_LIMIT}` is {limit} and {outcome}"
    if (least := _tokens(smallest, side)) >= limit:
        message = f"`{_SMALLEST}` is {smallest}, so each image takes about {least} tokens or more, {clash}"
        remedy = f"raise `{_LIMIT}` well above {least}, or lower `{_SMALLEST}`"
        job.report(IMAGE_TOKENS, message, [_LIMIT, _SMALLEST], remedy, severity=None if preview else "warning")
        return
    largest, rows = job.number(_LARGEST), preview.sample[:_ROWS_MEASURED] if preview else ()
    measured = [tokens for row in rows for tokens in _row_tokens(job, row.get(column), side)]
    remedy = f"raise `{_LIMIT}`, or lower `{_LARGEST}` to well below {limit * side * side} for a whole prompt"
    if measured and (min(measured) if filters else max(measured)) > limit:
        message = f"the images of a training row take about {max(measured)} tokens, {clash}"
        job.report(IMAGE_TOKENS, message, [_LIMIT, _LARGEST], remedy, severity="warning" if filters else None)
    elif not measured and not filters and largest and (most := _tokens(largest, side)) > limit:
        message = f"`{_LARGEST}` is {largest}, so a large image takes about {most} tokens, {clash}"
        job.report(IMAGE_TOKENS, message, [_LIMIT, _LARGEST, _FILTER], remedy, severity="warning")


def _tokens(pixels: int, side: int) -> int:
    """For a square image, whose edges the processor rounds to whole tokens."""
    return round(math.isqrt(pixels) / side) ** 2


def _row_tokens(job: LocalJob, names: Any, side: int) -> Iterator[int]:
    """The tokens of one row's images, if all of them are here."""
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        return
    files = [job.files.find(str(Path(job.value("data.image_dir") or "", name))) for name in names[:64]]
    sizes = [file and _pixels(read_head(file, 1 << 17)) for file in files]
    if all(sizes):
        smallest, largest = job.number(_SMALLEST) or 0, job.number(_LARGEST)
        yield sum(_tokens(max(min(size, largest or size), smallest), side) for size in sizes if size)


def _pixels(head: bytes) -> int | None:
    """Width times height, from the header of a PNG or JPEG file."""
    if head.startswith(b"\x89PNG"):
        return int.from_bytes(head[16:20], "big") * int.from_bytes(head[20:24], "big")
    at = 2
    while head.startswith(b"\xff\xd8") and at + 9 <= len(head) and head[at] == 0xFF:
        if head[at + 1] in _JPEG_FRAMES:
            return int.from_bytes(head[at + 5 : at + 7], "big") * int.from_bytes(head[at + 7 : at + 9], "big")
        at += 2 + int.from_bytes(head[at + 2 : at + 4], "big")
    return None

"""Silencing Hugging Face's progress bars and warnings. verlc has its own checks for the warnings that matter."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from logging import CRITICAL, getLogger

from transformers.utils import logging as transformers_logging

LIBRARIES = ("transformers", "huggingface_hub", "peft")


@contextmanager
def quiet_libraries() -> Iterator[None]:
    levels = {logger: logger.level for logger in map(getLogger, LIBRARIES)}
    had_bars = transformers_logging.is_progress_bar_enabled()
    for logger in levels:
        logger.setLevel(CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=rf"({'|'.join(LIBRARIES)}|torch|verlc_runtime)\b")
            transformers_logging.disable_progress_bar()  # type: ignore[no-untyped-call]
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
        if had_bars:
            transformers_logging.enable_progress_bar()  # type: ignore[no-untyped-call]

"""What surrounds training without changing what is learned."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from verlc.recipe.model.base import Count, NonNegative, Positive, Section, Share, Text


class Validation(Section):
    data: Annotated[list[Text], Field(min_length=1)]
    """As `data.train`, and read with the same settings. A folder gives its validation split, or else its test split."""
    every: Count | None = None
    """In iterations."""
    before_training: bool = True
    at_end: bool = True
    only: bool = False
    """Validate once, and do not train."""
    max_rows: Count | None = None
    samples_per_prompt: Count = 1
    temperature: NonNegative = 0.0
    """0 is greedy."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    top_k: Count | None = None
    logged_samples: Annotated[int, Field(ge=0)] = 0
    """How many responses go to the loggers."""


class Logging(Section):
    """The run folder holds every metric, whatever is chosen here."""

    to: list[Literal["console", "file", "mlflow", "swanlab", "tensorboard", "wandb"]] = ["console"]
    project: Text = "verlc"
    token_records: Share = 1.0
    """The share of groups whose tokens and per-token figures go into the run folder. Text and scores always do."""


class Checkpoints(Section):
    """The end of a run is always saved."""

    every: Count | None = None
    """In iterations."""
    minutes: Positive | Literal["auto"] | None = "auto"
    """The most work that may be unsaved. `auto` is 15, or more where saving would take over 2% of the time."""
    keep: Count | None = None
    """Only so many of the newest stay. Null keeps all that `every` asks for."""

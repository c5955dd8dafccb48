"""The table `files` of a profile's `faults/`: what the release does with a job's files and variables.

A table or a field is absent where the release lacks the behaviour. Keys that the key table has are read from there.
"""

from typing import Literal, TypedDict

from verlc.core.diagnostics import Severity

RewardCall = Literal["keywords", "plural keywords", "four positions", "one position"]
AnyOf = bool | dict[str, str | bool]
"""A constant, or keys with values, of which the job must have one."""


class Cited(TypedDict):
    source: str
    """Upstream's files that show this, separated by commas."""


class PathFacts(Cited, total=False):
    required: dict[str, str]
    """The keys that have no default, each with an example."""
    no_trailing_slash: list[str]
    optional: list[str]
    """The keys that name a file for a feature."""


class ModelKeys(TypedDict, total=False):
    path: str
    overrides: str
    trainer: str
    config_path: str
    reference: str
    tokenizer: str
    templates: list[str]
    """The keys that replace the tokenizer's chat template."""


class LoadingFacts(Cited, total=False):
    one_architecture: bool
    padding_free_types: list[str]


class UlyssesFacts(Cited):
    keys: list[str]
    """Under a model's `trainer` or `reference`."""
    repeats_kv_heads: bool


class ContextFacts(Cited):
    sees_overrides: bool
    counts_rope_scaling: bool
    long_sequences: Literal["cut", "refused"]
    long_max_model_len: Literal["trainer", "vllm", "nobody"]
    """Who refuses a `max_model_len` above the model's limit."""
    async_overwrites_max_model_len: bool


class LoraFacts(Cited, total=False):
    merge: str
    vllm_ranks: list[int]
    text_is_pattern: bool
    refuses_lists: bool
    sync_reads_adapter_rank: bool


class ImageFacts(Cited):
    model_types: list[str]


class DataFacts(Cited, total=False):
    prompt: Literal["messages", "text"]
    epochs_end_training: bool
    suffixes: list[str]
    splits: bool
    """Whether `FILE@SPLIT` chooses a split."""
    replaced_by: list[str]
    """Keys that put the user's own code in place of upstream's."""


class Overlong(TypedDict, total=False):
    """Conditions under which a prompt above the limit that is not filtered out stops the job, or is cut unasked."""

    refused: str
    cut: str


class RowFacts(Cited, total=False):
    overlong: Overlong
    image_limit: str
    counts_placeholders: bool
    """Whether a prompt needs one `<image>` for each image."""
    needs_equal_scores: str
    """The condition under which all scores of a batch must have the same fields."""
    map_scorers: list[str]
    """The built-in scorers that give a map. The others give a number."""
    text_scorers: list[str]
    """Those that compare their answer with `ground_truth` as a text."""
    agents: list[str]
    stock_agents: str
    """The condition under which a row's `agent_name` must be one of `agents`."""


class CheckpointFacts(Cited, total=False):
    """`resumes`, `uses_path`, `saves` and `sharded` are conditions."""

    folder: str
    tracker: str
    """The file in the folder that names the latest step."""
    resumes: str
    path: str
    uses_path: str
    saves: str
    sharded: str
    """Whether each GPU loads files of its own, which are named for the number of GPUs."""
    contents: str
    """The key that lists what is loaded. Without one, everything is."""
    loader_state: str
    skips_epoch_at_boundary: bool
    moved_by_uv: bool
    """Whether `uv run` makes Ray run the trainer in a copy of the working directory."""


class LibraryLimit(TypedDict, total=False):
    library: str
    works: str
    """Versions as in a requirement. A short number stands for its whole series."""
    when: str
    because: str
    """Completes a sentence that starts with the release."""


class LibraryFacts(Cited):
    tested: dict[str, str]
    limits: dict[str, LibraryLimit]


class RewardFacts(Cited, total=False):
    section: str
    keys: list[str]
    """The file, the function's name and its keywords."""
    awaits: AnyOf
    score_field: str
    file_prefix: str
    name_follows_colon: bool
    type_key: str
    passes_router: AnyOf


class ScoringFacts(Cited, total=False):
    manager_key: str
    managers: dict[str, RewardCall]
    replaced_by: list[str]
    scorer_source: str
    scorer_prefixes: list[str]
    scorers: dict[str, list[str]]
    """The data sources of each built-in scorer."""
    manager_sources: list[str]
    source_key: str


class FilterFacts(Cited, total=False):
    switches: list[str]
    replaced_by: list[str]
    of_a_number: list[str]
    """The fields that a bare number becomes."""
    always: list[str]


class VariableNames(Cited):
    names: list[str]


class ForcedVariables(Cited):
    variables: dict[str, str]


class _VllmFacts(Cited):
    vllm: str
    """The versions that refuse the setting, in words."""
    severity: Severity


class SleepModeFacts(_VllmFacts):
    switches: dict[str, str]
    """By rollout mode, the rollout key that turns sleep mode off."""


class EngineFacts(_VllmFacts, total=False):
    backends_without_v1: list[str]


class FilesOverlay(TypedDict, total=False):
    paths: PathFacts
    models: dict[str, ModelKeys]
    loading: LoadingFacts
    ulysses: UlyssesFacts
    context: ContextFacts
    data: DataFacts
    rows: RowFacts
    checkpoints: CheckpointFacts
    libraries: LibraryFacts
    reward: RewardFacts
    lora: LoraFacts
    images: ImageFacts
    scoring: ScoringFacts
    filter: FilterFacts
    devices: Cited
    ray_variables: VariableNames
    """Ray's `env_vars` pass through Hydra, except these, which the trainer overwrites."""
    log_levels: VariableNames
    forced: ForcedVariables
    sleep_mode: SleepModeFacts
    engine: EngineFacts

"""Faults of a job as a whole. Most of their checks are in `faults/`, and name these by code."""

from collections.abc import Iterable

from verlc.core.diagnostics import Diagnostic, Rule

INCOMPATIBLE_FEATURES = Rule(
    "incompatible-features",
    "error",
    """Two features each work alone, and the release accepts them together but cannot run them.

    No start-up check refuses the pair. It is an error where the job then fails, and a warning where it trains on
    wrong numbers or loses its work.

    For example, `async_save` leaves it to Megatron to record the latest step (`verl/trainer/ppo/ray_trainer.py`), so
    an FSDP job cannot resume. LoRA adapters never reach a rollout on GPUs of its own
    (`verl/workers/engine_workers.py`).""",
)
LOW_PRECISION_WEIGHTS = Rule(
    "low-precision-weights",
    "warning",
    """The optimizer updates weights that are kept in bfloat16.

    verl's `model_dtype` and EasyR1's `torch_dtype` set the type of the weights that AdamW updates
    (`verl/workers/engine/fsdp/transformer_impl.py`). bfloat16 has 8 significant bits, so a step of 1e-6 changes no
    weight above about 0.0005. The job runs, and learns slowly.

    The rule passes for LoRA, for a rate of 1e-4 or more, and for an optimizer that corrects its rounding.""",
)
CHAT_TEMPLATE = Rule(
    "chat-template",
    "warning",
    """The chat template cannot do what the job needs.

    Both systems build each prompt with the tokenizer's chat template, and fail if it has none. verl also hands the
    template the tools' schemas (`verl/experimental/agent_loop/tool_agent_loop.py`). If the template never uses
    them, the job runs, and the model is not told of any tool.""",
)
UNUSED_TOOLS = Rule(
    "unused-tools",
    "warning",
    """The job names tools, but none is ever run.

    Only the agent `tool_agent` runs tools (`verl/experimental/agent_loop/tool_agent_loop.py`). A row gets it from its
    `agent_name` or from `default_agent_loop`, and `multi_turn.enable` does not choose it.

    Calls are also lost if an episode has only one turn, or if `multi_turn.format` names a parser for another form of
    call than the model writes.""",
)
WEIGHT_BUCKET = Rule(
    "weight-bucket",
    "error",
    """The model's largest tensor does not fit in a bucket of the weight transfer.

    verl 0.7.1 sends weights to the rollout in buckets, and never splits a tensor
    (`verl/workers/rollout/vllm_rollout/bucketed_weight_transfer.py`). Its default FSDP workers send float32, so the
    embedding of Qwen3-8B takes 2374 MiB. From 0.8.0, only the `mooncake` backend has this limit.""",
)
SCHEDULE_LENGTH = Rule(
    "schedule-length",
    "warning",
    """A step count does not fit the trainer's way of counting.

    The fully asynchronous trainer measures a run in prompts, with a default of 100. Its schedule moves at each
    update, and it saves and validates by weight syncs
    (`verl/experimental/fully_async_policy/fully_async_rollouter.py`). The V1 trainer's asynchronous modes drop groups
    that were sent too many steps ahead (`verl/trainer/ppo/v1/replay_buffer.py`).

    Megatron refuses a schedule that has no length, or that is no longer than its warm-up. That is an error.""",
)
RAY_CPUS = Rule(
    "ray-cpus",
    "error",
    """The CPUs that the job gives Ray cannot run it.

    The trainer takes one CPU, and verl reserves one more for each GPU, or three from 0.7.0
    (`verl/single_controller/ray/base.py`). With fewer, Ray waits for them with no error. A job that joins a running
    cluster cannot set the number at all.""",
)
MIXED_SCORES = Rule(
    "mixed-scores",
    "error",
    """The scores of one batch have different fields.

    verl makes one column from each field of the scores, and fails if some samples lack it
    (`verl/experimental/agent_loop/agent_loop.py`, `verl/trainer/ppo/ray_trainer.py`). The built-in scorer for DAPO's
    and AIME's data gives a map, and the others give a number. The V1 trainer allows the mix.

    A reward function of your own that returns different fields on different paths gets a warning.""",
)


def sizes_for_the_model(findings: Iterable[Diagnostic]) -> dict[str, int]:
    """The sizes that follow from the model alone, as the findings' fixes set them. For a job that verlc writes."""
    names = ("update_weights_bucket_megabytes", "image_patch_size")
    fixes = (found.fix for found in findings if found.fix and found.fix.key.endswith(names))
    return {fix.key: int(fix.to) for fix in fixes if fix.to.isdigit()}

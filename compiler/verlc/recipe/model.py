"""The recipe: one training job in a form that belongs to no upstream system.

Everything outside `placement` decides what is learned. Nothing inside it does, beyond rounding.
"""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

RECIPE_FORMAT = 1

Count = Annotated[int, Field(ge=1)]
Text = Annotated[str, Field(min_length=1)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Lora(Section):
    """Low-rank adapters on a frozen base. The reference policy is then the base itself."""

    rank: Count
    alpha: Annotated[float, Field(gt=0)]
    """The update is scaled by alpha / rank."""
    target_modules: Text | list[Text] = "all-linear"
    """Module names, one regular expression, or `all-linear`, as PEFT reads them."""
    exclude_modules: Text | list[Text] | None = None
    adapter: Text | None = None
    """A PEFT folder to start from. Its own rank, alpha and targets then apply."""


class Model(Section):
    path: Text
    """A Hugging Face folder or hub id of a causal language model."""
    tokenizer: Text | None = None
    """Where the tokenizer is, if not with the model."""
    trust_remote_code: bool = False
    config_overrides: dict[str, JsonValue] = {}
    """Values that replace those in the model's `config.json`."""
    lora: Lora | None = None
    """Leave it out to train every weight."""


class Data(Section):
    train: Annotated[list[Text], Field(min_length=1)]
    """Parquet, JSONL or JSON files, or folders of them. Relative paths start at the working directory."""
    layout: Literal["verl", "easyr1"] = "verl"
    """`verl`: chat messages, `data_source` and `reward_model.ground_truth`. `easyr1`: a prompt and an answer string."""
    prompt_key: Text = "prompt"
    answer_key: Text = "answer"
    """The ground truth's column, in the `easyr1` layout."""
    prompt_template: Text | None = None
    """A Jinja file that wraps each prompt, given as `content`, in the `easyr1` layout."""
    chat_template: Text | None = None
    """Jinja text that replaces the tokenizer's chat template."""
    chat_template_kwargs: dict[str, JsonValue] = {}
    max_prompt_tokens: Count = 512
    overlong: Literal["drop", "keep-start", "keep-end"] = "drop"
    """What happens to a prompt that is longer than `max_prompt_tokens`."""
    max_rows: Count | None = None
    """Use only this many rows: a random choice with `shuffle`, the first ones without."""
    shuffle: bool = True
    seed: Seed = 0

    @model_validator(mode="after")
    def _template_has_plain_prompts(self) -> Data:
        if self.prompt_template and self.layout != "easyr1":
            raise ValueError("`prompt_template` wraps plain prompts, so remove it or set `layout: easyr1`")
        return self


class Sampling(Section):
    samples_per_prompt: Count
    max_response_tokens: Count = 512
    temperature: Annotated[float, Field(gt=0)] = 1.0
    """It also divides the logits wherever log-probabilities are computed."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    top_k: Count | None = None
    ignore_eos: bool = False
    seed: Seed = 0
    """Seeds sampling, new LoRA weights and the order of updates."""


class Reward(Section):
    function: Annotated[str, Field(pattern=r"^.+:[^\W\d]\w*$")]
    """`FILE.py:NAME`, or `pkg://MODULE:NAME`."""
    signature: Literal["verl", "easyr1"] = "verl"
    """`verl`: keywords `data_source`, `solution_str`, `ground_truth` and `extra_info`, giving a number or a dict with
    `score`. `easyr1`: dicts of `response`, `response_length` and `ground_truth`, giving dicts with `overall`."""
    kwargs: dict[str, JsonValue] = {}
    skip_special_tokens: bool = True


class Advantage(Section):
    estimator: Literal["grpo"] = "grpo"
    divide_by_std: bool = True


class Loss(Section):
    policy: Literal["clipped"] = "clipped"
    clip_low: NonNegative = 0.2
    clip_high: NonNegative = 0.2
    dual_clip: Annotated[float, Field(gt=1)] | None = 3.0
    """Caps the ratio where the advantage is negative. Null turns the cap off."""
    aggregation: Literal[
        "token-mean", "token-sum", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm"
    ] = "token-mean"
    """How the token losses of one whole update become a number."""
    scale_tokens: Annotated[float, Field(gt=0)] | None = None
    """The divisor of `seq-mean-token-sum-norm`; `max_response_tokens` if null."""
    entropy_coef: float = 0.0


class KlTerm(Section):
    coef: NonNegative
    estimator: Literal["k1", "abs", "k2", "k3", "k1+", "abs+", "k3+"]
    """With d = logp - reference logp: d, |d|, d²/2 or exp(-d) + d - 1. A `+` takes the gradient of k2."""


class AdaptiveKl(Section):
    target: Annotated[float, Field(gt=0)]
    horizon: Annotated[float, Field(gt=0)]


class KlPenalty(KlTerm):
    adaptive: AdaptiveKl | None = None
    """Steers `coef` towards a target KL. Leave it out for a fixed one."""


class Kl(Section):
    """Distance from the reference policy, which is the model as loaded, without any adapter."""

    in_loss: KlTerm | None = None
    in_reward: KlPenalty | None = None


class Optimizer(Section):
    """AdamW. The learning rate moves once per iteration, not once per update."""

    lr: NonNegative = 1e-6
    betas: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=2, max_length=2)] = [0.9, 0.999]
    eps: Annotated[float, Field(gt=0)] = 1e-8
    weight_decay: NonNegative = 0.01
    max_grad_norm: Annotated[float, Field(gt=0)] | None = 1.0
    """Null turns clipping off."""
    lr_schedule: Literal["constant", "cosine"] = "constant"
    warmup_iterations: Annotated[int, Field(ge=0)] | None = None
    """The rate rises from 0 over this many iterations. If null, `warmup_ratio` of all iterations."""
    warmup_ratio: Share = 0.0
    min_lr_ratio: Share = 0.0
    """Where the cosine ends, as a share of `lr`."""


class Schedule(Section):
    """An iteration samples, scores and learns from one batch of prompts. A last, partial batch is dropped."""

    prompts_per_iteration: Count
    prompts_per_update: Count
    """The mini-batch of one optimiser step. If it does not divide the batch, the last one is smaller."""
    passes: Count = 1
    """How often each iteration's batch is learned from."""
    shuffle_updates: bool = False
    epochs: Count | None = 1
    """Null repeats the data until `max_iterations`."""
    max_iterations: Count | None = None
    """Training ends here or with the epochs, whichever is first. If set, the learning-rate schedule spans it."""
    frozen_iterations: Annotated[int, Field(ge=0)] = 0
    """The first iterations, which sample and score but leave the policy and its learning rate alone."""

    @model_validator(mode="after")
    def _has_an_end(self) -> Schedule:
        if self.epochs is None and self.max_iterations is None:
            raise ValueError("set epochs or max_iterations, or training never ends")
        return self


class Placement(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the arithmetic; trained weights stay in float32. `auto` is bfloat16 on a GPU that has it."""
    micro_batch_tokens: Count = 4096
    """Tokens in one forward and backward pass. A longer sequence still runs, alone."""
    generation_batch: Count = 64
    """Sequences that are decoded together."""
    gradient_checkpointing: bool = False


class Recipe(Section):
    """A training job for verlc's runtime."""

    recipe_format: Literal[1]
    name: Text | None = None
    model: Model
    data: Data
    sampling: Sampling
    reward: Reward
    advantage: Advantage = Advantage()
    loss: Loss = Loss()
    kl: Kl = Kl()
    optimizer: Optimizer = Optimizer()
    schedule: Schedule
    placement: Placement = Placement()

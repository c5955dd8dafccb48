"""Faults that show only in training, or never. Their checks are in `faults/`, and name these by code."""

from verlc.core.diagnostics import Rule

UNEVEN_BATCH = Rule(
    "uneven-batch",
    "warning",
    """A step does not split into equal mini-batches, yet the job runs.

    A step's prompts are not a whole number of mini-batches, and the job still runs. The V1 trainer fills the
    last mini-batch with empty rows (`verl/trainer/ppo/v1/trainer_base.py`), and the FSDP workers of 0.7.1 and before
    end on a short one (`verl/workers/actor/dp_actor.py`). Either way, each step's last update uses fewer samples
    than you asked for.

    Where the same sizes stop the job, the finding is `batch-size`.""",
)
GROUP_OF_ONE = Rule(
    "group-of-one",
    "warning",
    """An estimator compares a prompt's responses, and there is only one.

    GRPO, RLOO and similar estimators compare a response with the others to its prompt. verl's `rollout.n`
    defaults to 1, and it trains on such groups with no warning: the advantage is then the raw reward, or 0 throughout
    for `rloo_vectorized` (`verl/trainer/ppo/core_algos.py`). `grpo_passk` raises at the first step, so there it is
    an error.""",
)
DOUBLE_KL = Rule(
    "double-kl",
    "warning",
    """KL is taken from the reward and added to the loss as well.

    verl has two KL penalties, each with its own switch and coefficient: one is taken from the reward
    (`verl/trainer/ppo/ray_trainer.py`), and one is added to the loss (`verl/workers/utils/losses.py`). With both on,
    the policy is held to the reference more tightly than either coefficient says. GRPO usually keeps the one in the
    loss, and PPO the one in the reward.""",
)
BROKEN_FEATURE = Rule(
    "broken-feature",
    "error",
    """The release lists an option that fails once training starts.

    The release accepts the option, loads its models, samples a step and then fails.

    verl 0.9's default trainer does not give `remax`, `gdpo` or the two optimal-token estimators their inputs
    (`verl/trainer/ppo/v1/trainer_base.py`); the older trainer does. EasyR1 hands its critic the wrong config, which
    breaks `gae` (`verl/workers/fsdp_workers.py`). Its `kl_penalty=full`, and `remax` after 0.3.2, compute with the
    wrong shapes (`verl/trainer/core_algos.py`).""",
)
LENGTH_PENALTY = Rule(
    "length-penalty",
    "error",
    """DAPO's length penalty is incomplete, or does not fit the responses.

    The `dapo` reward manager penalises the last `len` tokens before `max_resp_len`, rising to `penalty_factor`
    (`verl/experimental/reward_loop/reward_manager/dapo.py`). These three and `log` have no default. The job
    fails if one is missing, or if `len` is above `max_resp_len`.

    A `max_resp_len` that differs from the response limit is a warning: the penalty then either grows past its
    factor, or never reaches it.""",
)
LORA_RANK = Rule(
    "lora-rank",
    "error",
    """The LoRA rank is one that vLLM refuses, or is 0 although a saved adapter is given.

    EasyR1, and verl up to 0.5.0, give the LoRA rank to vLLM as its largest one (`verl/workers/fsdp_workers.py`).
    vLLM takes only 8, 16, 32, 64, 128, 256, 320 or 512 there, and says so after the training models have loaded.
    Later verl releases round up.

    `lora_adapter_path` needs a `lora_rank` too. With the default of 0, verl 0.7 starts vLLM without LoRA and fails.
    From 0.8.0 the adapter is never loaded and every weight is trained
    (`verl/workers/engine/fsdp/transformer_impl.py`), which is a warning.""",
)
IDLE_OFFLOAD = Rule(
    "idle-offload",
    "warning",
    """An offload is turned on that the chosen strategy does not have.

    `offload_policy` keeps parameters on the CPU during training, and only FSDP2 has it
    (`verl/workers/engine/fsdp/transformer_impl.py`). With the default strategy, `fsdp`, it saves no memory.""",
)
IDENTICAL_SAMPLES = Rule(
    "identical-samples",
    "warning",
    """Several responses to a prompt are drawn greedily.

    Greedy decoding gives the same response every time. In validation, whose temperature defaults to 0, an `n` above
    1 multiplies the cost while `mean@n` and `best@n` equal the score of one response
    (`verl/trainer/ppo/ray_trainer.py`). In training, equal responses have equal rewards, so a group's advantages are
    all 0.""",
)
NO_LEARNING = Rule(
    "no-learning",
    "warning",
    """A warm-up delays the actor's updates for no reason, or lasts the whole run.

    Until step `critic_warmup`, the trainer samples and scores but does not update the actor, whether or not there is
    a critic (`verl/trainer/ppo/ray_trainer.py`). Without one, those steps are lost.

    The rule also finds a warm-up, of the critic or of the learning rate, that is longer than
    `total_training_steps`.""",
)
VAL_ONLY_TRAINS = Rule(
    "val-only-trains",
    "warning",
    """A job that is meant only to validate trains instead.

    Both systems look at `val_only` only after the validation that comes before training
    (`verl/trainer/ppo/ray_trainer.py`, EasyR1's `verl/trainer/ray_trainer.py`). With that validation off, a job that
    was meant to score a checkpoint trains it.""",
)
NEVER_SAVES = Rule(
    "never-saves",
    "warning",
    """A job sets up checkpoints, but never saves one.

    verl's `save_freq` defaults to -1, which also turns off the save at the last step
    (`verl/trainer/ppo/v1/trainer_base.py`). The job finishes and leaves no weights.

    The rule applies to a job that names a checkpoint folder, or how many checkpoints to keep. It passes if you set
    `save_freq=-1` yourself, for `val_only`, and for a trial of ten steps or fewer.""",
)
RESUME_PATH = Rule(
    "resume-path",
    "error",
    """The path to resume from is not the checkpoint folder of one step.

    The trainer reads the step to resume at from the end of the checkpoint's path, once every model has loaded
    (`verl/trainer/ppo/v1/trainer_base.py`, EasyR1's `verl/trainer/ray_trainer.py`). The path must end in
    `global_step_N`: the run's folder above it fails, and so does the `actor` folder inside it. In verl, so does a
    final `/`.""",
)

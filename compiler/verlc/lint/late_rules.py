"""The kinds of fault that only `late.toml` reports. Its entries name them by code."""

from verlc.diagnostics import Rule

UNEVEN_BATCH = Rule("uneven-batch", "warning", "A step does not split into equal mini-batches, yet the job runs.")
GROUP_OF_ONE = Rule("group-of-one", "warning", "An estimator compares a prompt's responses, and there is only one.")
DOUBLE_KL = Rule("double-kl", "warning", "KL is taken from the reward and added to the loss as well.")
BROKEN_FEATURE = Rule("broken-feature", "error", "The release lists an option that fails once training starts.")
LENGTH_PENALTY = Rule("length-penalty", "error", "DAPO's length penalty is incomplete, or does not fit the responses.")
LORA_RANK = Rule("lora-rank", "error", "The LoRA rank is one that vLLM refuses, or is 0 beside a saved adapter.")
IDLE_OFFLOAD = Rule("idle-offload", "warning", "An offload is turned on that the chosen strategy does not have.")
IDENTICAL_SAMPLES = Rule("identical-samples", "warning", "Several responses to a prompt are drawn greedily.")
NO_LEARNING = Rule("no-learning", "warning", "A warm-up holds the actor back for nothing, or for the whole run.")
VAL_ONLY_TRAINS = Rule("val-only-trains", "warning", "A job that is meant only to validate trains instead.")
NEVER_SAVES = Rule("never-saves", "warning", "A job sets up checkpoints, but never saves one.")
RESUME_PATH = Rule("resume-path", "error", "A job is to resume from a path that names no step's checkpoint.")

LATE_RULES = {rule.code: rule for rule in list(globals().values()) if isinstance(rule, Rule)}

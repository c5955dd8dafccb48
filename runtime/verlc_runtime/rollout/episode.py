"""The unit of training, from the sampler to the loss."""

from dataclasses import dataclass

from verlc_runtime.models.packing import Context, Tokens, TokenSequence
from verlc_runtime.rollout.engine import Completion, FinishReason


@dataclass(frozen=True)
class Episode:
    """A prompt and all that followed it, as token ids. They are never decoded and encoded again."""

    context: Context
    tokens: Tokens
    """All the tokens after the prompt."""
    loss_mask: tuple[bool, ...]
    """For each token, whether the policy chose it. The model reads the others, but they get no reward and no loss."""
    logprobs: tuple[float, ...]
    """For each token that the policy chose, as the engine reported it. The other entries are ignored."""
    policy_versions: tuple[int, ...]
    """For each turn, the number of updates behind the weights that sampled it."""
    finish_reason: FinishReason

    def __post_init__(self) -> None:
        if not (len(self.tokens) == len(self.loss_mask) == len(self.logprobs) and any(self.loss_mask)):
            raise ValueError("an episode needs a mask and a log-probability for each token, and a token of the policy")

    @classmethod
    def single_turn(cls, context: Context, turn: Completion) -> "Episode":
        mask = (True,) * len(turn.tokens)
        return cls(context, turn.tokens, mask, turn.logprobs, (turn.policy_version,), turn.finish_reason)

    @property
    def sequence(self) -> TokenSequence:
        return self.context, self.tokens

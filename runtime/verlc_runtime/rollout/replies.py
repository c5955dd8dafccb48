"""The tokens that the chat template puts between two turns of the policy."""

from verlc.core.errors import InputError
from verlc_runtime.data.encoding import Encoder
from verlc_runtime.data.messages import Message
from verlc_runtime.failures import cause
from verlc_runtime.models.packing import Tokens
from verlc_runtime.rollout.engine import Decoding
from verlc_runtime.rollout.interaction import Reply

MARKER = "verlcmarker"
QUESTION = {"role": "user", "content": "?"}
REMEDY = "use a model whose template has such messages, or give one in `data.chat_template`"


class ReplyEncoder:
    """Many templates rewrite earlier turns, as by dropping their reasoning, so the real conversation is never rendered.

    A stand-in for the policy's turn is rendered with the reply, and the tokens after that turn's end are taken.
    """

    def __init__(self, encoder: Encoder, decoding: Decoding) -> None:
        self._encoder, self._decoding = encoder, decoding
        self._shown_roles: set[str] = set()

    def encode(self, reply: Reply) -> Tokens:
        messages = list(reply.messages)
        turn = _stand_in(reply)
        for role in {message["role"] for message in messages} - self._shown_roles:
            probe = [{**one, "content": MARKER} if one["role"] == role else one for one in messages]
            if MARKER not in self._texts(turn, probe)[1]:
                raise InputError(f"the chat template leaves out messages whose role is {role!r}", REMEDY)
            self._shown_roles.add(role)
        # An unpaired surrogate would stop the tokenizer.
        texts = [text.encode(errors="replace").decode() for text in self._texts(turn, messages)]
        alone, followed = self._encoder.tokenizer(texts, add_special_tokens=False)["input_ids"]
        # A reply that spells an image's placeholder would make the model look for that image.
        banned = self._decoding.banned_tokens
        return tuple(token for token in followed[self._turn_end(alone, followed) :] if token not in banned)

    def _turn_end(self, alone: list[int], followed: list[int]) -> int:
        """The policy stops with the token that closes its turn or, as in GLM, with the one that opens the next."""
        shared = next(place for place in range(len(alone), -1, -1) if alone[:place] == followed[:place])
        for place in range(shared + 1):
            if self._decoding.stop_tokens & {*alone[place : place + 1], *followed[place : place + 1]}:
                return place + 1
        return shared

    def _texts(self, turn: Message, messages: list[Message]) -> tuple[str, str]:
        """What follows the stand-in's own words, without the reply and with it."""
        try:
            alone = self._encoder.render([QUESTION, turn], add_generation_prompt=False)
            followed = self._encoder.render([QUESTION, turn, *messages], add_generation_prompt=True)
        except Exception as error:  # A template can raise anything.
            # Llama's refuses a turn with several calls, though it can show several replies.
            if len(calls := turn.get("tool_calls", ())) > 1:
                return self._texts({**turn, "tool_calls": calls[-1:]}, messages)
            raise InputError(f"the chat template fails on a reply to the policy: {cause(error)}", REMEDY) from None
        count = alone.count(MARKER)
        return alone.split(MARKER, count)[-1], followed.split(MARKER, count)[-1]


def _stand_in(reply: Reply) -> Message:
    """It has the calls that were answered, as some templates name the tool in its reply."""
    turn: Message = {"role": "assistant", "content": MARKER}
    answered = sum(message["role"] == "tool" for message in reply.messages)
    if calls := (reply.said.get("tool_calls") or [])[:answered]:
        turn["tool_calls"] = [{**one, "function": {**one["function"], "arguments": {"a": MARKER}}} for one in calls]
    return turn

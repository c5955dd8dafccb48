"""The tokens that the chat template puts between two turns of the policy."""

from collections.abc import Iterator, Sequence
from itertools import product

from verlc.core.errors import InputError
from verlc_runtime.data.encoding import Encoder
from verlc_runtime.data.messages import Message
from verlc_runtime.failures import cause
from verlc_runtime.models.packing import Tokens
from verlc_runtime.rollout.engine import Decoding
from verlc_runtime.rollout.interaction import Reply

MARKER, PROBE = "verlcmarker", "verlcprobe"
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
        said, messages = reply.said, reply.messages
        for role in {message["role"] for message in messages} - self._shown_roles:
            probe = [{**one, "content": PROBE} if one["role"] == role else one for one in messages]
            if PROBE not in self._texts(said, probe)[1]:
                raise InputError(f"the chat template leaves out messages whose role is {role!r}", REMEDY)
            self._shown_roles.add(role)
        # An unpaired surrogate would stop the tokenizer.
        texts = [text.encode(errors="replace").decode() for text in self._texts(said, messages)]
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

    def _texts(self, said: Message, messages: Sequence[Message]) -> tuple[str, str]:
        """What follows the stand-in's own words, without the reply and with it."""
        problem = "it leaves out the policy's turn"
        for turn in _stand_ins(said, sum(message["role"] == "tool" for message in messages)):
            try:
                alone = self._encoder.render([QUESTION, turn], add_generation_prompt=False)
                followed = self._encoder.render([QUESTION, turn, *messages], add_generation_prompt=True)
            except Exception as error:  # A template can raise anything.
                problem = cause(error)
                continue
            if count := alone.count(MARKER):
                return alone.split(MARKER, count)[-1], followed.split(MARKER, count)[-1]
        raise InputError(f"the chat template fails on a reply to the policy: {problem}", REMEDY)


def _stand_ins(said: Message, answered: int) -> Iterator[Message]:
    """Those with the calls come first, as some templates name the tool in its reply.

    Llama's template takes only one call, and DeepSeek's only arguments that are text.
    """
    calls = (said.get("tool_calls") or [])[:answered]
    for some, arguments in product([calls, calls[-1:]] if calls else [], [{"a": MARKER}, f'{{"a": "{MARKER}"}}']):
        marked = [{**call, "function": {**call["function"], "arguments": arguments}} for call in some]
        yield {"role": "assistant", "content": "", "tool_calls": marked}
    yield {"role": "assistant", "content": MARKER}

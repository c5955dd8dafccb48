"""A reply's tokens are those that the chat template gives it in the whole conversation."""

import pytest

from tests.runtime.rollout.chats import TEMPLATES, chat_tokenizer, use_template
from verlc.core.errors import InputError
from verlc.recipe.model import Data
from verlc_runtime.data.encoding import Encoder
from verlc_runtime.rollout.engine import Decoding
from verlc_runtime.rollout.interaction import Reply
from verlc_runtime.rollout.replies import MARKER, ReplyEncoder

CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
SAID = {"role": "assistant", "content": "the sum"}


def encoder_for(template, stops, tokenizer=None):
    tokenizer = tokenizer or chat_tokenizer()
    banned = frozenset([tokenizer.convert_tokens_to_ids("<image>")])
    decoding = Decoding(9, stop_tokens=use_template(tokenizer, template, stops), banned_tokens=banned)
    return ReplyEncoder(Encoder(Data(train=["rows"]), tokenizer), decoding), tokenizer, decoding.stop_tokens


@pytest.mark.parametrize("style", TEMPLATES)
@pytest.mark.parametrize(("role", "texts"), [("tool", ["3"]), ("tool", [f"\n{MARKER} é ", ""]), ("user", ["Again."])])
def test_a_reply_is_what_follows_the_policys_stop_token(style, role, texts):
    encoder, tokenizer, stops = encoder_for(*TEMPLATES[style])
    messages, calls = [{"role": role, "content": text} for text in texts], [CALL] * len(texts) * (role == "tool")
    past = [{"role": "user", "content": "add"}, {**SAID, "tool_calls": calls[:1]}]
    whole = tokenizer.apply_chat_template([*past, *messages], add_generation_prompt=True, return_dict=False)
    start = len(tokenizer.apply_chat_template(past[:1], return_dict=False))
    stop = next(place for place in range(start, len(whole)) if whole[place] in stops)
    assert encoder.encode(Reply({**SAID, "tool_calls": calls}, messages)) == tuple(whole[stop + 1 :])


def test_a_reply_loses_only_what_no_model_could_read():
    encoder, tokenizer, _ = encoder_for(*TEMPLATES["glm"])
    tokens = encoder.encode(Reply(SAID, [{"role": "user", "content": "a<image>b\ud800"}]))
    assert tokenizer.decode(tokens) == "\nab?<assistant>"


def test_a_template_that_refuses_the_reply_is_named():
    encoder, *_ = encoder_for("{{ raise_exception('roles must alternate') if messages[2] }}", ["<close>"])
    with pytest.raises(InputError, match=r"the chat template fails on a reply to the policy: .*roles must alternate"):
        encoder.encode(Reply(SAID, [{"role": "tool", "content": "3"}]))


@pytest.mark.parametrize(
    "turn",
    [
        "{% for call in m.tool_calls %}{{ 'call ' + call.function.arguments }}{% endfor %}<close>",
        # As in Gemma 4, where replies are inside the policy's turn, before its words.
        "{{ m.tool_calls | tojson }}<close>",
    ],
    ids=["arguments as text", "words after the replies"],
)
def test_a_template_may_show_a_call_in_any_way(turn):
    template = "{% for m in messages[1:] %}{% if m.role == 'tool' %}[{{ m.content }}]{% else %}" + turn
    template += "{% endif %}{% endfor %}{{ messages[1].content }}"
    encoder, tokenizer, _ = encoder_for(template, ["<close>"])
    reply = Reply({**SAID, "tool_calls": [CALL]}, [{"role": "tool", "content": "3"}])
    assert tokenizer.decode(encoder.encode(reply)) == "[3]"

"""A tokenizer with merges, and chat templates in the styles of several model families."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

TEXT = 'user assistant system tool the sum is {"name": "add", "arguments": {"a": 1}}\n\n thinking of "words"\n'
SPECIAL = ["<s>", "<open>", "<close>", "<header>", "<user>", "<assistant>", "<observation>", "<image>"]
CALL = "<tool_call>{{ call.function | tojson }}</tool_call>"
CALLS = "{% for call in m.tool_calls or [] %}" + CALL + "{% endfor %}"
# Each with its stop tokens. The first is the end of sequence.
TEMPLATES = {
    # A default system prompt, a line break after each turn, and one turn for all the replies.
    "qwen2.5": (
        "<open>system\n{{ messages[0].content if messages[0].role == 'system' else 'Be good.' }}"
        "{{ tools | tojson if tools }}<close>\n"
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'tool' %}"
        "{{ '<open>user' if loop.first or loop.previtem.role != 'tool' }}{{ '\\n' }}<reply>{{ m.content }}</reply>"
        "{{ '<close>\\n' if loop.last or loop.nextitem.role != 'tool' }}"
        "{% else %}<open>{{ m.role }}\n{{ m.content }}" + CALLS + "<close>\n{% endif %}{% endfor %}"
        "{{ '<open>assistant\\n' if add_generation_prompt }}",
        ["<close>"],
    ),
    # Only the last turn has room for reasoning, so a conversation's text does not start with its past.
    "qwen3": (
        "{% if tools %}<open>system\n{{ tools | tojson }}<close>\n{% endif %}"
        "{% for m in messages %}<open>{{ m.role }}\n{{ '<think></think>' if m.role == 'assistant' and loop.last }}"
        "{{ m.content }}" + CALLS + "<close>\n{% endfor %}"
        "{{ '<open>assistant\\n<think>\\n' if add_generation_prompt }}",
        ["<close>"],
    ),
    # Nothing follows a turn, replies are quoted, and a turn has one call.
    "llama3": (
        "<s><open>system<header>\n\n{{ tools | tojson if tools }}<close>"
        "{% for m in messages %}{{ raise_exception('one call') if m.tool_calls and m.tool_calls | length > 1 }}"
        "<open>{{ 'ipython' if m.role == 'tool' else m.role }}<header>\n\n"
        "{{ m.content | tojson if m.role == 'tool' else '' if m.tool_calls else m.content | trim }}" + CALLS + "<close>"
        "{% endfor %}{{ '<open>assistant<header>\\n\\n' if add_generation_prompt }}",
        ["<close>"],
    ),
    # No token closes a turn. The policy stops by opening the next.
    "glm": (
        "<s>{{ tools | tojson if tools }}{% for m in messages %}"
        "{{ {'tool': '<observation>', 'assistant': '<assistant>'}.get(m.role, '<user>') }}\n{{ m.content }}"
        + CALLS
        + "{% endfor %}{{ '<assistant>' if add_generation_prompt }}",
        ["<user>", "<observation>"],
    ),
}


def chat_tokenizer(special=SPECIAL):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator([TEXT], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=core, extra_special_tokens=special)


def use_template(tokenizer, template, stops):
    """Gives the stop tokens' ids."""
    tokenizer.chat_template, tokenizer.eos_token = template, stops[0]
    return frozenset(tokenizer.convert_tokens_to_ids(stops))

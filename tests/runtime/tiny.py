"""Tiny random models with a word-level tokenizer, and a plain way to run them."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification, PreTrainedTokenizerFast

WORDS = ["<end>", "<unknown>", "user", "assistant", "think", "say", *"abcdefghij"]
END = WORDS.index("<end>")
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }} {{ message.content }} {% endfor %}"
    "{% if add_generation_prompt %}assistant{% if thinking %} think{% endif %}{% endif %}"
)
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
GROUPED = {"intermediate_size": 24, "num_key_value_heads": 1, "head_dim": 8}
SHAPES = {"llama": GROUPED, "qwen3": GROUPED, "gpt2": {"n_positions": 64}}


def tiny_config(kind="llama", **changes):
    tokens = {"vocab_size": len(WORDS), "bos_token_id": None, "eos_token_id": END, "pad_token_id": None}
    return AutoConfig.for_model(kind, **{**SIZES, **tokens, **SHAPES.get(kind, {}), **changes})


def tiny_model(kind="llama", seed=0, **changes):
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(tiny_config(kind, **changes)).eval()


def tiny_tokenizer(words=WORDS, chat_template=CHAT_TEMPLATE):
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<unknown>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<end>", unk_token="<unknown>", chat_template=chat_template
    )


def save_tiny(folder, kind="llama", **changes):
    tiny_model(kind, **changes).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def save_classifier(folder, **changes):
    torch.manual_seed(0)
    AutoModelForSequenceClassification.from_config(tiny_config(num_labels=1, **changes)).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def plain_evaluate(model, sequences, temperature=1.0):
    """Log-probabilities, entropy and mask of (prompt, response) pairs: one padded row each, and all the logits."""
    rows = [torch.tensor([*prompt, *response]) for prompt, response in sequences]
    attended = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
    logits = model(input_ids=pad_sequence(rows, batch_first=True), attention_mask=attended).logits / temperature
    logprobs, entropy = [], []
    for row, (prompt, response) in zip(logits, sequences, strict=True):
        distribution = torch.distributions.Categorical(logits=row[len(prompt) - 1 :][: len(response)])
        logprobs.append(distribution.log_prob(torch.tensor(response)))
        entropy.append(distribution.entropy())
    mask = [torch.ones(len(response), dtype=torch.bool) for _, response in sequences]
    return tuple(pad_sequence(values, batch_first=True) for values in (logprobs, entropy, mask))

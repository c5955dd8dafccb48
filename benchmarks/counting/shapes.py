"""The sizes of some public models, as their `config.json` gives them."""

import json
from pathlib import Path

_NAMES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")


def _config(kind, sizes, vocabulary, tied=False, **more):
    common = {"vocab_size": vocabulary, "tie_word_embeddings": tied, "max_position_embeddings": 32768}
    common["architectures"] = [f"{kind.title().replace('_', '')}ForCausalLM"]
    return {"model_type": kind, **dict(zip(_NAMES, sizes, strict=True)), **common, **more}


MODELS = {
    "tiny": _config("llama", (2, 128, 384, 4, 2), 2048),
    "smollm2-135m": _config("llama", (30, 576, 1536, 9, 3), 49152, tied=True),
    "qwen2.5-0.5b": _config("qwen2", (24, 896, 4864, 14, 2), 151936, tied=True),
    "qwen3-0.6b": _config("qwen3", (28, 1024, 3072, 16, 8), 151936, tied=True, head_dim=128),
    "qwen2.5-1.5b": _config("qwen2", (28, 1536, 8960, 12, 2), 151936, tied=True),
    "llama3.2-3b": _config("llama", (28, 3072, 8192, 24, 8), 128256, tied=True),
    "qwen3-4b": _config("qwen3", (36, 2560, 9728, 32, 8), 151936, tied=True, head_dim=128),
    "qwen2.5-7b": _config("qwen2", (28, 3584, 18944, 28, 4), 152064),
    "mistral-7b": _config("mistral", (32, 4096, 14336, 32, 8), 32768, sliding_window=None),
    "qwen2.5-32b": _config("qwen2", (64, 5120, 27648, 40, 8), 152064),
    "olmoe-7b": _config("olmoe", (16, 2048, 1024, 16, 16), 50304, num_experts=64, num_experts_per_tok=8),
    "qwen3-30b-a3b": _config(
        "qwen3_moe",
        (48, 2048, 6144, 32, 4),
        151936,
        head_dim=128,
        num_experts=128,
        num_experts_per_tok=8,
        moe_intermediate_size=768,
    ),
}


def write_model(name, folder="model"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(MODELS[name]))
    return str(folder)

"""What the name of a well-known model says about its `config.json`, for a job whose files are elsewhere."""

import re
from typing import Any

from verlc.assets.model_config import ModelConfig

_FIELDS = (
    *("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads"),
    *("vocab_size", "intermediate_size"),
)
_Sizes = dict[str, tuple[int, int, int, int, int, int]]
_QWEN2: _Sizes = {
    "0.5b": (24, 896, 14, 2, 151936, 4864),
    "1.5b": (28, 1536, 12, 2, 151936, 8960),
    "2b": (28, 1536, 12, 2, 151936, 8960),
    "3b": (36, 2048, 16, 2, 151936, 11008),
    "7b": (28, 3584, 28, 4, 152064, 18944),
    "14b": (48, 5120, 40, 8, 152064, 13824),
    "32b": (64, 5120, 40, 8, 152064, 27648),
    "72b": (80, 8192, 64, 8, 152064, 29568),
}
_QWEN3: _Sizes = {
    "0.6b": (28, 1024, 16, 8, 151936, 3072),
    "1.7b": (28, 2048, 16, 8, 151936, 6144),
    "2b": (28, 2048, 16, 8, 151936, 6144),
    "4b": (36, 2560, 32, 8, 151936, 9728),
    "8b": (36, 4096, 32, 8, 151936, 12288),
    "14b": (40, 5120, 40, 8, 151936, 17408),
    "32b": (64, 5120, 64, 8, 151936, 25600),
    "30b": (48, 2048, 32, 4, 151936, 6144),
    "235b": (94, 4096, 64, 4, 151936, 12288),
}
_LLAMA3: _Sizes = {
    "1b": (16, 2048, 32, 8, 128256, 8192),
    "3b": (28, 3072, 24, 8, 128256, 8192),
    "8b": (32, 4096, 32, 8, 128256, 14336),
    "70b": (80, 8192, 64, 8, 128256, 28672),
}
_SIZE = r"(?P<size>\d+(?:\.\d+)?b)"
_VISION = {"vision_config": {"patch_size": 14, "spatial_merge_size": 2}}
_NEW_VISION = {"vision_config": {"patch_size": 16, "spatial_merge_size": 2}}
_HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
# The pattern of a name's start, the model type, the sizes and other fields. The first match counts.
_FAMILIES: list[tuple[str, str, _Sizes, dict[str, Any]]] = [
    (rf"qwen2\.5-vl-{_SIZE}", "qwen2_5_vl", _QWEN2, _VISION),
    (rf"qwen2-vl-{_SIZE}", "qwen2_vl", _QWEN2, _VISION),
    (rf"(?:qwen2(?:\.5)?(?:-math|-coder)?|deepseek-r1-distill-qwen|qwq)-{_SIZE}(?!-a\d)", "qwen2", _QWEN2, {}),
    (rf"qwen3-vl-{_SIZE}-a\d+b", "qwen3_vl_moe", _QWEN3, {**_NEW_VISION, "num_experts": 128}),
    (rf"qwen3-vl-{_SIZE}", "qwen3_vl", _QWEN3, _NEW_VISION),
    (r"qwen3-(?P<size>30b|235b)-a\d+b", "qwen3_moe", _QWEN3, {"num_experts": 128}),
    (rf"qwen3-{_SIZE}(?!-a\d)", "qwen3", _QWEN3, {}),
    (r"qwen3-next-80b-a3b", "qwen3_next", {}, {**_HYBRID, "num_experts": 512}),
    (r"qwen3\.5-(?:35b|122b)-a\d+b", "qwen3_5_moe", {}, {**_HYBRID, **_NEW_VISION, "num_experts": 256}),
    (r"qwen3\.5-397b-a17b", "qwen3_5_moe", {}, {**_HYBRID, **_NEW_VISION, "num_experts": 512}),
    (rf"qwen3\.5-{_SIZE}(?!-a\d)", "qwen3_5", {}, {**_HYBRID, **_NEW_VISION}),
    (rf"(?:(?:meta-)?llama-3(?:\.[123])?|deepseek-r1-distill-llama)-{_SIZE}(?!-vision)", "llama", _LLAMA3, {}),
    (rf"gemma-2-{_SIZE}", "gemma2", {}, {}),
    (r"gemma-3-(?:4|12|27)b", "gemma3", {}, {"vision_config": {"patch_size": 14}}),
    (r"gpt-oss-20b", "gpt_oss", {}, {"num_experts": 32}),
    (r"gpt-oss-120b", "gpt_oss", {}, {"num_experts": 128}),
    (r"deepseek-v3(?:-0324|-base|\.1)?$", "deepseek_v3", {}, {"num_experts": 256}),
]


def known_config(path: str) -> ModelConfig | None:
    """Only some of the fields. A fine-tuned copy that starts with the name, such as `Qwen3-8B-sft`, counts too."""
    name = re.split(r"/|--", re.sub(r"/snapshots/\w+$", "", path.rstrip("/")))[-1].lower()
    for pattern, kind, sizes, others in _FAMILIES:
        if found := re.match(rf"{pattern}(?:$|[-_])", name):
            numbers = dict(zip(_FIELDS, sizes.get(found.groupdict().get("size", ""), ()), strict=False))
            return ModelConfig({"model_type": kind, **numbers, **others})
    return None


def known_shape(path: str) -> ModelConfig | None:
    """With all the sizes that an estimate of memory needs. Those added here are only usual, so no check uses them."""
    config = known_config(path)
    if config is None or not config.get("intermediate_size"):
        return None
    usual: dict[str, Any] = {"tie_word_embeddings": config.size("hidden_size") <= 3072}
    if str(config.model_type).startswith("qwen3"):
        usual["head_dim"] = 128
    if config.get("num_experts"):
        width = config.size("intermediate_size") // 8
        usual |= {"tie_word_embeddings": False, "num_experts_per_tok": 8, "moe_intermediate_size": width}
    return ModelConfig({**config.tree, **usual})

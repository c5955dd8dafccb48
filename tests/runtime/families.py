"""One tiny model of each family, wide enough for vLLM, and a settled run on it."""

from pathlib import Path

from tests.runtime.exporting import LORA, SETTLED
from tests.runtime.tiny import save_tiny
from tests.runtime.vision import TOWERS, save_vision_model

WIDE = {"hidden_size": 64, "head_dim": 32, "intermediate_size": 24, "num_key_value_heads": 1, "initializer_range": 0.1}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
TEXT_FAMILIES = {
    "llama": {},
    "mistral": {},
    "qwen2": {},
    "qwen3": {"tie_word_embeddings": True},
    "phi3": {},
    "gemma2": {"attn_logit_softcapping": 0.05, "query_pre_attn_scalar": 32},
    "gemma3_text": {"query_pre_attn_scalar": 32},
    "mixtral": {"num_local_experts": 4},
    "qwen2_moe": {**EXPERTS, "shared_expert_intermediate_size": 16},
    "qwen3_moe": EXPERTS,
}
FAMILIES = [*TEXT_FAMILIES, *TOWERS]


WIDE_ROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [8, 4, 4], "partial_rotary_factor": 1.0}


def train_adapter(workspace, kind, **changes):
    folder = Path(kind).absolute()
    if kind in TOWERS:
        save_vision_model(folder, kind, **WIDE, rope_parameters=WIDE_ROPE, **changes)
    else:
        save_tiny(folder, kind, **WIDE, **TEXT_FAMILIES[kind])
    return workspace.train(
        *SETTLED, LORA, f"model.path={folder}", f"model.tokenizer={folder if kind in TOWERS else workspace.model}"
    )

"""Tiny random vision-language models in the shapes of Qwen's, with a processor, and rows that hold pictures."""

import io
import json

import pyarrow
import pyarrow.parquet
import torch
from PIL import Image
from transformers import AutoConfig, AutoModelForImageTextToText, Qwen2VLImageProcessorPil

from tests.runtime.tiny import END, GROUPED, SIZES, WORDS, tiny_tokenizer
from tests.runtime.workspace import verl_row

MARKS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
IMAGE_TOKEN = len(WORDS) + 2
TEMPLATE = (
    "{% for message in messages %}{{ message.role }} {% for part in message.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %} "
    "{% endfor %}{% endfor %}{% if add_generation_prompt %}assistant{% endif %}"
)
TOWER = {"depth": 2, "num_heads": 2, "hidden_size": 16, "patch_size": 4, "initializer_range": 0.2}
LATER_TOWER = {**TOWER, "intermediate_size": 16, "out_hidden_size": 16}
TOWERS = {
    "qwen2_vl": {**TOWER, "embed_dim": 16},
    "qwen2_5_vl": {**LATER_TOWER, "window_size": 16, "fullatt_block_indexes": [1]},
    "qwen3_vl": {**LATER_TOWER, "deepstack_visual_indexes": [0], "num_position_embeddings": 16},
    "qwen3_vl_moe": {**LATER_TOWER, "deepstack_visual_indexes": [0], "num_position_embeddings": 16},
    "qwen3_5": {**LATER_TOWER, "num_position_embeddings": 16},
}
RECURRENT = {
    "layer_types": ["linear_attention", "full_attention"],
    **{f"linear_{name}": 2 for name in ("num_key_heads", "num_value_heads")},
    **{f"linear_{name}": 8 for name in ("key_head_dim", "value_head_dim")},
}
PROCESSORS = {"qwen2_vl": "Qwen2VLProcessor", "qwen2_5_vl": "Qwen2_5_VLProcessor"}


def save_vision_model(folder, kind="qwen2_5_vl", **changes):
    text = {
        **SIZES,
        **GROUPED,
        "vocab_size": len(WORDS) + len(MARKS),
        "bos_token_id": None,
        "eos_token_id": END,
        "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]},
        **({"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8} if "moe" in kind else {}),
        **({**RECURRENT, "partial_rotary_factor": 1.0} if kind == "qwen3_5" else {}),
        **changes,
    }
    names = ("vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id")
    marks = {name: len(WORDS) + place for place, name in enumerate(names)}
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, text_config=text, vision_config=TOWERS[kind], **marks)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    tokenizer = tiny_tokenizer(chat_template=TEMPLATE)
    tokenizer.add_special_tokens({"additional_special_tokens": MARKS})
    tokenizer.save_pretrained(folder)
    Qwen2VLImageProcessorPil(patch_size=4, min_pixels=64, max_pixels=4096).save_pretrained(folder)
    settings = folder / "preprocessor_config.json"
    processor = {"processor_class": PROCESSORS.get(kind, "Qwen3VLProcessor")}
    settings.write_text(json.dumps({**json.loads(settings.read_text()), **processor}))
    return folder


def picture(colour, size=(16, 24), mode="RGB"):
    data = io.BytesIO()
    Image.new("RGB", size, colour).convert(mode).save(data, "PNG")
    return data.getvalue()


def write_picture_rows(path, column="images"):
    """One, two and no images, in both layouts at once."""
    shown = [
        ("<image> say a", [picture("red")]),
        ("say <image> b <image>", [picture("blue", (24, 8), "P"), picture("green", (8, 8), "RGBA")]),
        ("say c", []),
    ]
    rows = [
        verl_row(text, problem=text, answer="a", **{column: [{"bytes": data, "path": None} for data in images]})
        for text, images in shown * 2
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)

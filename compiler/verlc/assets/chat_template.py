"""A tokenizer's chat template, as text."""

from pathlib import Path

from verlc.assets.reading import CannotTellError, read_json_object, read_whole
from verlc.core.source import MAX_FILE_BYTES

_TOKENIZER_CONFIG = "tokenizer_config.json"


def chat_template(folder: Path) -> str:
    """Empty if the tokenizer has none. Several named templates are joined."""
    files = [*folder.glob("chat_template.jinja"), *sorted(folder.glob("additional_chat_templates/*.jinja"))]
    if files:
        return "\n".join(read_whole(file, MAX_FILE_BYTES).decode(errors="replace") for file in files)
    for file in (*folder.glob("chat_template.json"), folder / _TOKENIZER_CONFIG):
        if template := read_json_object(file).get("chat_template"):
            return str(template)
    # The hub's cache holds only the files that were asked for, and a tokenizer's own code may bring a template.
    is_partial = folder.parent.name == "snapshots" and not any(folder.glob("*.safetensors"))
    if is_partial or "auto_map" in read_json_object(folder / _TOKENIZER_CONFIG):
        raise CannotTellError
    return ""

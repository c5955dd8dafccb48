"""Images in rows: where each one is, and reading it at the size that the recipe asks for."""

import base64
import binascii
import io
import math
from pathlib import Path
from typing import Any

from verlc.recipe.model import Data
from verlc_runtime.data.files import Origin, Row
from verlc_runtime.environment import require
from verlc_runtime.failures import explained

PLACEHOLDER = "<image>"

ImageSource = bytes | Path


def image_source(row: Row, data: Data, value: Any) -> ImageSource:
    if isinstance(value, dict):
        value = value.get("bytes") or value.get("image") or value.get("path")
    if isinstance(value, bytes):
        return value
    if not isinstance(value, str) or value.startswith(("http://", "https://")):
        raise row.fault(data.image_key, "an image is neither bytes nor a file", "store the bytes or a local path")
    if value.startswith("data:"):
        try:
            return base64.b64decode(value.partition(",")[2])
        except binascii.Error:
            raise row.fault(data.image_key, "an image's `data:` URL is not base64") from None
    return Path(data.image_dir or "").expanduser() / Path(value.removeprefix("file://")).expanduser()


def open_image(source: ImageSource, origin: Origin, data: Data) -> Any:
    require("reading images", "pillow")
    from PIL import Image

    with explained(f"{origin}: cannot read an image", "check the row; relative paths start at `data.image_dir`"):
        image: Image.Image = Image.open(io.BytesIO(source.read_bytes() if isinstance(source, Path) else source))
        for bound, beyond in ((data.max_pixels, int.__gt__), (data.min_pixels, int.__lt__)):
            if bound and beyond(image.width * image.height, bound):
                factor = math.sqrt(bound / (image.width * image.height))
                image = image.resize((max(1, int(image.width * factor)), max(1, int(image.height * factor))))
        return image.convert("RGB")

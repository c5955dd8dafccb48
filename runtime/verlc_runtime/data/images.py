"""Images in rows: where each one is, and reading it at the size that the recipe asks for."""

import base64
import binascii
import io
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from verlc.recipe.model import Data
from verlc_runtime.data.files import Row, RowOrigin
from verlc_runtime.failures import explained
from verlc_runtime.installation import require

PLACEHOLDER = "<image>"

ImageSource = bytes | Path


def image_sources(row: Row, key: str, folder: str | Path | None, texts: Iterable[str]) -> list[ImageSource]:
    """The images in a column, one for each placeholder in the prompt's `texts`."""
    cell = row.columns.get(key) or []
    images = [_source(row, key, folder, value) for value in (cell if isinstance(cell, list) else [cell])]
    places = sum(text.count(PLACEHOLDER) for text in texts)
    if images and places != len(images):
        raise row.fault(
            key,
            f"it holds {len(images)} images, but the prompt has {places} `{PLACEHOLDER}`",
            f"put one `{PLACEHOLDER}` where each image goes",
        )
    return images


def _source(row: Row, key: str, folder: str | Path | None, value: Any) -> ImageSource:
    if isinstance(value, dict):
        value = value.get("bytes") or value.get("image") or value.get("path")
    if isinstance(value, bytes):
        return value
    if not isinstance(value, str) or value.startswith(("http://", "https://")):
        raise row.fault(key, "an image is neither bytes nor a file", "store the bytes or a local path")
    if value.startswith("data:"):
        try:
            return base64.b64decode(value.partition(",")[2])
        except binascii.Error:
            raise row.fault(key, "an image's `data:` URL is not base64") from None
    return Path(folder or "").expanduser() / Path(value.removeprefix("file://")).expanduser()


def open_image(source: ImageSource, origin: RowOrigin, data: Data) -> Any:
    require("reading images", "pillow")
    from PIL import Image

    with explained(f"{origin}: cannot read an image", "check the row; relative paths start at `data.image_dir`"):
        image = Image.open(io.BytesIO(image_bytes(source)))
        return resized(image, data.min_pixels, data.max_pixels).convert("RGB")


def image_bytes(source: ImageSource) -> bytes:
    return source.read_bytes() if isinstance(source, Path) else source


def resized(image: Any, min_pixels: int | None, max_pixels: int | None) -> Any:
    """As EasyR1 resizes. An image that is in range comes back itself."""
    for bound, beyond in ((max_pixels, int.__gt__), (min_pixels, int.__lt__)):
        if bound and beyond(image.width * image.height, bound):
            factor = math.sqrt(bound / (image.width * image.height))
            image = image.resize((max(1, int(image.width * factor)), max(1, int(image.height * factor))))
    return image

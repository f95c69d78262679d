"""What an image takes of the window: its size in pixels, read from its header, and each provider's rule for it.

The rules are the published ones, and have not been checked against a bill.
"""

import base64
import io
import math
import re
import struct
from collections.abc import Callable
from functools import partial

import imagesize  # type: ignore[import-untyped]

from trimtab.conversation.model import Image

# PNG, GIF, WebP, and JPEG in both alphabets of base64.
# A JPEG's size comes after its metadata, which may hold a thumbnail and a colour profile.
_HEADER_CHARS = {"iVBORw0K": 64, "R0lGOD": 64, "UklGR": 64, "/9j/": 256 << 10, "_9j_": 256 << 10}
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,")
_LOW_DETAIL_EDGE = 512

ImageRule = Callable[[Image], int]


def image_in(data: str, detail: str = "") -> Image | None:
    """None unless `data` is an image in base64 or a data URL, in a format that the providers take."""
    start = opening.end() if (opening := _DATA_URL.match(data)) else 0
    chars = next((chars for magic, chars in _HEADER_CHARS.items() if data.startswith(magic, start)), 0)
    if not chars:
        return None
    header = "".join(data[start : start + chars].split())
    try:
        width, height = imagesize.get(
            io.BytesIO(base64.urlsafe_b64decode(header[: len(header) // 4 * 4])), exif_rotation=False
        )
    except (ValueError, IndexError, struct.error):
        return None
    return Image(width, height, detail) if min(width, height) > 0 else None


def _patches(image: Image, side: int, longest_edge: int, most: int) -> int:
    """The image is shrunk to the longest edge, and further until at most `most` squares cover it."""
    scale = min(longest_edge / max(image.width, image.height), 1)
    return min(math.ceil(image.width * scale / side) * math.ceil(image.height * scale / side), most)


def _openai_patches(image: Image, most: int, default_detail: str) -> int:
    detail = default_detail if image.detail in ("", "auto") else image.detail
    edge, most = {"low": (_LOW_DETAIL_EDGE, most), "original": (6000, 10_000)}.get(detail, (2048, most))
    return _patches(image, 32, edge, most)


def _openai_tiles(image: Image) -> int:
    scale = min(2048 / max(image.width, image.height), 768 / min(image.width, image.height), 1)
    tiles = math.ceil(image.width * scale / 512) * math.ceil(image.height * scale / 512)
    return 85 if image.detail == "low" else 85 + 170 * tiles


def _gemini_tiles(image: Image) -> int:
    scale = min(3072 / max(image.width, image.height), 1)
    return 258 * math.ceil(image.width * scale / 768) * math.ceil(image.height * scale / 768)


# From the providers' guides to vision. The first pattern that is found in the model's name wins.
_RULES: tuple[tuple[str, ImageRule], ...] = (
    (r"claude-(?:3|\w+-4(?![-.][7-9]\b))", partial(_patches, side=28, longest_edge=1568, most=1568)),
    (r"claude", partial(_patches, side=28, longest_edge=2576, most=4784)),
    (
        r"gpt-(?:4\.1|5[.\d]*)-(?:mini|nano)|o4-mini|gpt-5\.[23]",
        partial(_openai_patches, most=1536, default_detail="high"),
    ),
    (r"gpt-5\.4", partial(_openai_patches, most=2500, default_detail="high")),
    (r"gpt-(?:5\.[5-9]|[6-9])", partial(_openai_patches, most=2500, default_detail="original")),
    (r"gpt-[45]|\bo[13]\b", _openai_tiles),
    (r"gemini-[12]", _gemini_tiles),
    (r"gemini", lambda _: 1120),
)
_COMPILED = [(re.compile(pattern), rule) for pattern, rule in _RULES]


def image_rule(model: str) -> ImageRule | None:
    """None for a model whose rule we do not know: its images get the fixed allowance."""
    name = model[-200:].lower()
    return next((rule for pattern, rule in _COMPILED if pattern.search(name)), None)

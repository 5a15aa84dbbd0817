"""The guest's Pillow has no libjpeg. This gives it the pure-Python codec of purepix, where that is right."""

from __future__ import annotations

import importlib
import io
import struct
from typing import Any

_WAY_ROUND = "Use PNG: save as .png, or ask for the picture as PNG"
_NO_CODEC = (
    f"This sandbox has no JPEG codec. {_WAY_ROUND}. The host can add a slow one: pip install 'wasm-sandbox[jpeg]'"
)
# More would outlast the default time limit.
_MOST_PIXELS = 2_100_000
_END_OF_IMAGE = b"\xff\xd9"
_EXIF, _COMMENT = 0xFFE1, 0xFFFE
# Where the density is in the JFIF header that purepix writes, and where that header ends.
_DENSITY, _HEADER_END = slice(13, 18), 20


def add_codec(plugin: Any) -> None:
    if hasattr(plugin.Image.core, "jpeg_decoder"):
        return

    def decode(decoder: Any, buffer: bytes) -> tuple[int, int]:
        decoder.set_as_raw(_decode(decoder.fd.read(), plugin))
        return -1, 0

    def encode(encoder: Any, size: int) -> tuple[int, int, bytes]:
        content = _encode(plugin.Image.Image()._new(encoder.im), *encoder.args[1:])
        return len(content), 1, content

    bases = plugin.ImageFile
    plugin.Image.register_decoder("jpeg", type("Decoder", (bases.PyDecoder,), {"_pulls_fd": True, "decode": decode}))
    plugin.Image.register_encoder("jpeg", type("Encoder", (bases.PyEncoder,), {"_pushes_fd": True, "encode": encode}))
    # Only libjpeg can shrink a picture as it reads it, which thumbnail() asks for.
    plugin.JpegImageFile.draft = lambda picture, mode, size: None


def _codec_for(picture: Any) -> Any:
    try:
        codec = importlib.import_module("purepix.codecs.jpeg")
    except ModuleNotFoundError:
        raise OSError(_NO_CODEC) from None
    if picture.width * picture.height > _MOST_PIXELS:
        raise OSError(f"The sandbox's JPEG codec is slow, and takes at most {_MOST_PIXELS:,} pixels. {_WAY_ROUND}")
    if picture.mode == "CMYK":
        raise OSError(f"The sandbox's JPEG codec does not know CMYK. {_WAY_ROUND}")
    return codec


def _decode(content: bytes, plugin: Any) -> bytes:
    header = plugin.JpegImageFile(file := io.BytesIO(content))
    codec = _codec_for(header)
    # purepix would make up the rest of a file that is cut short, and give wrong pixels for the other two kinds.
    if (end := content.find(_END_OF_IMAGE, file.tell())) < 0:
        raise OSError("image file is truncated")
    if _is_stored_as_rgb(header) or (header.mode == "L" and header.layer[0][1:3] != (1, 1)):
        raise OSError(f"The sandbox's JPEG codec cannot read this kind of JPEG. {_WAY_ROUND}")
    try:
        return bytes(codec.loads(content[: end + len(_END_OF_IMAGE)]).data)
    except (ValueError, LookupError, struct.error) as error:
        raise OSError(
            f"The JPEG is broken, or of a kind that the sandbox cannot read ({error}). {_WAY_ROUND}"
        ) from None


def _is_stored_as_rgb(header: Any) -> bool:
    names = bytes(component[0] for component in header.layer)
    return header.mode == "RGB" and (names == b"RGB" or header.info.get("adobe_transform") == 0)


def _encode(picture: Any, quality: int, *options: Any) -> bytes:
    """The options are in the order in which Pillow gives them to libjpeg. Those that only tune the size are ignored."""
    _, _, _, _, _, dpi, *_, comment, segments, exif = options
    codec = _codec_for(picture)
    picture = picture.convert("L" if picture.mode in ("1", "L") else "RGB")
    pixels = codec.Image(picture.mode, picture.size, picture.tobytes())
    content = bytearray(codec.dumps(pixels, 75 if quality < 0 else min(max(quality, 1), 100)))
    if all(dpi):
        content[_DENSITY] = struct.pack(">BHH", 1, *dpi)
    content[_HEADER_END:_HEADER_END] = _segment(_EXIF, exif) + segments + _segment(_COMMENT, comment)
    return bytes(content)


def _segment(marker: int, content: str | bytes | None) -> bytes:
    content = content.encode() if isinstance(content, str) else content
    return struct.pack(">HH", marker, len(content) + 2) + content if content else b""

"""What the model is told of a run, and the files that go to the application."""

from __future__ import annotations

import json
import mimetypes
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

from wasm_sandbox import CodeExecutionResult
from wasm_sandbox._support import MAX_FIELD_CHARACTERS, compact, shorten
from wasm_sandbox.prompt import result_text

Report = dict[str, Any]
_MAX_IMAGES, _MAX_IMAGE_BYTES = 4, 1 << 20
_MAX_LISTED, _MAX_NAME_CHARACTERS = 50, 200
# The kinds that models can see, by how they start.
_IMAGES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_OFFICE = "application/vnd.openxmlformats-officedocument"
_NEWER_TYPES = {
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".md": "text/markdown",
}
_CALL_LISTS = ("completed_tool_calls", "unfinished_tool_calls")
_NOTHING_TO_SEE = "The code ran, and gave no output. To see a value, print it, or end the code with it."


@dataclass(frozen=True)
class File:
    name: str
    content: bytes
    media_type: str


@dataclass(frozen=True)
class Answer:
    # For the model: a JSON object of bounded size.
    text: str
    is_error: bool
    # All that the run wrote.
    files: tuple[File, ...] = ()
    # Those of them that the model should be shown.
    images: tuple[File, ...] = ()


def failure(message: str, earlier: Report | None = None) -> Answer:
    """For code that was not run, or did not go on."""
    return answer_to(CodeExecutionResult(error=message, status="rejected"), earlier or {})


def report_so_far(paused: CodeExecutionResult, earlier: Report) -> Report:
    """A resumed run gives only its new output and calls, so this is kept until it ends."""
    return {key: value for key, value in _report(paused, earlier).items() if key not in ("error", "stderr")}


def answer_to(result: CodeExecutionResult, earlier: Report) -> Answer:
    """`earlier` is what there was to tell before this run, or this part of it, began."""
    files, images = files_of(result)
    report = _report(result, earlier)
    if result.is_success:
        report = {key: value for key, value in report.items() if key not in _CALL_LISTS}
    if files:
        report["files"] = sizes(result.files)
    if result.removed_files:
        report["removed_files"] = _listed(result.removed_files)
    if len(images) < sum(file.media_type in _IMAGES for file in files):
        report["note"] = f"You are shown at most {_MAX_IMAGES} images, of up to 1 MiB each."
    return Answer(compact(report or {"note": _NOTHING_TO_SEE}), not result.is_success, files, images)


def files_of(result: CodeExecutionResult) -> tuple[tuple[File, ...], tuple[File, ...]]:
    """All that the run wrote, and those of them that the model should be shown."""
    files = tuple(File(name, content, media_type_of(name, content)) for name, content in result.files.items())
    small = (file for file in files if file.media_type in _IMAGES and len(file.content) <= _MAX_IMAGE_BYTES)
    return files, tuple(islice(small, _MAX_IMAGES))


def sizes(files: Mapping[str, bytes]) -> list[str]:
    return _listed(f"{name} ({len(content):,} bytes)" for name, content in files.items())


def _report(result: CodeExecutionResult, earlier: Report) -> Report:
    report: Report = json.loads(result_text(result))
    if "stdout" in earlier:
        report["stdout"] = shorten(earlier["stdout"] + report.get("stdout", ""), MAX_FIELD_CHARACTERS)
    for key in _CALL_LISTS:
        if key in earlier:
            report[key] = _listed([*earlier[key], *report.get(key, ())])
    return report | {key: value for key, value in earlier.items() if key not in report}


def _listed(items: Iterable[str]) -> list[str]:
    items = iter(items)
    listed = [shorten(item, _MAX_NAME_CHARACTERS) for item in islice(items, _MAX_LISTED)]
    return [*listed, "and more"] if next(items, None) else listed


def _image_type(content: bytes) -> str | None:
    return next((kind for kind, start in _IMAGES.items() if start.match(content)), None)


def media_type_of(name: str, content: bytes) -> str:
    by_name = _types().get(posixpath.splitext(name)[1].lower(), "")
    # A file that is only named as an image must not reach a model as one.
    return _image_type(content) or (by_name not in _IMAGES and by_name) or "application/octet-stream"


@cache
def _types() -> dict[str, str]:
    """Python's own table, which is the same on every machine."""
    return mimetypes.MimeTypes().types_map[True] | _NEWER_TYPES

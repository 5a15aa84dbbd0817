"""A script that lists a project's files, or downloads one, through pip's own session and settings.

`pip download` cannot serve: given a source archive, it runs the package's build backend. pip has no public interface,
so this is the one place that uses its inner one, in a process of its own.
"""

from __future__ import annotations

import json
import logging
import re
import sys
from typing import Any

from pip._internal.commands import create_command
from pip._internal.index.collector import LinkCollector, parse_links

_MAX_BYTES = 256 << 20
_PIECE_BYTES = 1 << 20


def _without_secrets(text: str) -> str:
    return re.sub(r"//[^/@\s]+@|\?\S+", lambda found: "//" if found[0].startswith("//") else "", text)[:400]


class _Problems(logging.Handler):
    """pip only logs an index that it cannot read, and goes on to the next."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if text.startswith("Could not fetch URL") and not re.search(r": 404 ", text):
            self.seen.append(_without_secrets(text.removesuffix(" - skipping")))


def _list(session: Any, options: Any, project: str) -> None:
    logging.basicConfig(level=logging.DEBUG, handlers=[problems := _Problems()])
    collector: Any = LinkCollector.create(session, options)

    def links_of(page: Any) -> list[Any]:
        is_allowed = session.is_secure_origin(page)
        return list(parse_links(content)) if is_allowed and (content := collector.fetch_response(page)) else []

    found = collector.collect_sources(project_name=project, candidates_from_page=links_of)
    sources = [source for group in found for source in group if source is not None]
    links = [link for source in sources for link in (*source.file_links(), *source.page_candidates())]
    files = [
        (link.filename, link.url_without_fragment, {link.hash_name: link.hash} if link.hash else {}) for link in links
    ]
    json.dump({"files": files, "problems": problems.seen}, sys.stdout)


def _download(session: Any, url: str) -> None:
    # Some servers call a .tar.gz file gzip-encoded. The hash is that of the bytes as they are sent.
    response = session.get(url, headers={"Accept-Encoding": "identity"}, stream=True)
    response.raise_for_status()
    size = 0
    while piece := response.raw.read(_PIECE_BYTES):
        if (size := size + len(piece)) > _MAX_BYTES:
            sys.exit(f"the file is larger than {_MAX_BYTES >> 20} MiB")
        sys.stdout.buffer.write(piece)


def main() -> None:
    subject = sys.stdin.buffer.read().decode()
    command: Any = create_command("download")
    options, _ = command.parse_args(["--no-input"])
    with command.main_context():
        session = command.get_default_session(options)
        if sys.argv[1] == "list":
            _list(session, options, subject)
        else:
            _download(session, subject)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        sys.exit(_without_secrets(f"{type(error).__name__}: {error}"))

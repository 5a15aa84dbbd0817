"""`wasm-sandbox replay`."""

from __future__ import annotations

import argparse
import json
import sys
from typing import Any

from ..errors import LoadError, UsageError
from ..guests.environment import Environment
from ..limits import inherit
from ..mount import index_mounts
from .options import add_environment_options, add_limit_options, add_mount_option, limits_from
from .terminal import show, show_ending


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="LOG", help="an audit log with full recording")
    parser.add_argument("--id", help="a run's id, or its start (default: the last record)")
    add_environment_options(parser)
    add_mount_option(parser)
    add_limit_options(parser)


def main(options: argparse.Namespace) -> int:
    from ..sessions.replay import first_difference, read_record, replay

    recorded = read_record(_find(options.log, (options.id or "").strip().lower()))
    environment = Environment(
        options.package, options.preload, "science" if recorded.recording.guest == "science" else "default"
    )
    most = inherit(limits_from(options), environment.limits)
    result = replay(recorded, environment, index_mounts(options.mount), most)
    show(result.stdout, sys.stdout)
    show(result.stderr, sys.stderr)
    show_ending(result, sys.stdout)
    difference = first_difference(recorded, result)
    show(f"The replay differs. {difference}\n" if difference else "The replay is the same as the record.\n", sys.stderr)
    return 1 if difference else 0


def _find(path: str, wanted: str) -> dict[str, Any]:
    found = None
    try:
        with open(path, "rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    record = json.loads(line) if line.strip() else None
                except (ValueError, RecursionError):
                    print(f"wasm-sandbox: line {number} of {path} is not JSON, and is skipped", file=sys.stderr)
                    continue
                found = record if isinstance(record, dict) and str(record.get("id")).startswith(wanted) else found
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}") from error
    if found is None:
        raise LoadError(f"{path} has no record" + (f" with the id {wanted}" if wanted else ""))
    return found

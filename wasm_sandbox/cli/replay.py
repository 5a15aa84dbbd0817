"""`wasm-sandbox replay`."""

from __future__ import annotations

import argparse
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
    """The last whole record whose id starts with `wanted`."""
    from ..audit.lines import read_lines

    found, torn_line = None, None
    try:
        for line in read_lines(path):
            if line.is_torn:
                rest = "Only the whole record in it is read" if line.records else "It is skipped"
                _warn(f"line {line.number} of {path} is not JSON, as after a kill or on a full disk. {rest}")
                torn_line = line.number if line.torn_id.startswith(wanted) else torn_line
            for record in line.records:
                if str(record.get("id")).startswith(wanted):
                    found, torn_line = record, None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}") from error
    if found is None and torn_line is not None:
        raise LoadError(f"The record on line {torn_line} of {path} is torn, so it cannot be replayed")
    if found is None:
        raise LoadError(f"{path} has no record" + (f" with the id {wanted}" if wanted else ""))
    if torn_line is not None:
        _warn(f"the latest record is torn, so this replays an earlier one, {found.get('id')!a:.40}")
    return found


def _warn(text: str) -> None:
    print(f"wasm-sandbox: {text}", file=sys.stderr)

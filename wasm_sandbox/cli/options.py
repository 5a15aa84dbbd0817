"""Command-line options that several commands share."""

from __future__ import annotations

import argparse
import importlib.machinery
import importlib.util
import inspect
import os
import re
import sys
from contextlib import redirect_stdout
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ..audit.log import AuditLog
from ..errors import UsageError
from ..limits import DEFAULTS, Limits, size_text
from ..mount import Mount
from ..sandbox import Sandbox
from ..tools.tool import Tool, ToolLike
from ..tools.validation.functions import layers

if TYPE_CHECKING:
    from ..sessions.store.store import SessionStore

STORE_VARIABLE, KEY_VARIABLE = "WASM_SANDBOX_STORE", "WASM_SANDBOX_STORE_KEY"
_DURATION = re.compile(r"(\d+(?:\.\d+)?)\s*([smhdw])", re.IGNORECASE)
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmg])i?)?b?", re.IGNORECASE)
_SIZE_FLAGS = {
    "memory": "memory_bytes",
    "output": "output_bytes",
    "file-bytes": "file_bytes",
    "payload": "payload_bytes",
}
_COUNT_FLAGS = {"fuel": "fuel", "open-files": "open_files", "tool-calls": "tool_calls"}


def size(text: str) -> int:
    if not (match := _SIZE.fullmatch(text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 64MB")
    return int(Decimal(match[1]) * 1024 ** " kmg".index((match[2] or " ").lower()))


def count(text: str) -> int:
    try:
        if (number := Decimal(text)) == number.to_integral_value() and abs(number) < 10**30:
            return int(number)
    except ArithmeticError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number such as 1000 or 5e9")


def seconds(text: str) -> float | None:
    if text.strip().lower() == "none":
        return None
    try:
        return float(text.strip().lower().removesuffix("s"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, or none") from None


def duration(text: str) -> float:
    """The unit is required: 30 taken for seconds, where days were meant, would delete nearly everything."""
    if not (match := _DURATION.fullmatch(text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90s, 15m, 12h or 30d")
    if match[2] == "M":
        raise argparse.ArgumentTypeError(
            f"{text!r} could be minutes or months. Write minutes as 15m, and months in days"
        )
    return float(match[1]) * _UNIT_SECONDS[match[2].lower()]


def mount(text: str) -> Mount:
    *paths, last = parts = text.split(":")
    has_mode = len(parts) > 2 and not last.startswith("/")
    if len(parts) < 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:GUEST or HOST:GUEST:MODE")
    *host, guest = paths if has_mode else parts
    try:
        return Mount(":".join(host), guest, cast(Any, last) if has_mode else "ro")
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_environment_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--guest", type=str.lower, choices=("default", "science"), default="default", help="science has pandas"
    )
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--package", metavar="NAME", help="an installed package, a wheel or a folder", **repeated)
    parser.add_argument(
        "--packages", dest="package", metavar="NAME", action="extend", nargs="+", type=str, help="several of those"
    )
    parser.add_argument("--preload", metavar="MODULE", help="a module to import once, ahead of every run", **repeated)


def add_store_address(parser: argparse._ActionsContainer) -> None:
    about = f"a SQLite file or a postgresql:// URL (default: ${STORE_VARIABLE}). ${KEY_VARIABLE} holds its key, if any"
    parser.add_argument("--store", metavar="URL", default=os.environ.get(STORE_VARIABLE) or None, help=about)


def add_store_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sessions")
    add_store_address(group)
    unset: dict[str, Any] = {"default": argparse.SUPPRESS}
    group.add_argument(
        "--history", dest="store_history", type=count, metavar="N", help="turns kept (default: 100)", **unset
    )
    group.add_argument("--quota", dest="store_quota_bytes", type=size, metavar="SIZE", help="for each user", **unset)
    group.add_argument(
        "--expire-after", dest="store_expire_after", type=duration, metavar="TIME", help="such as 30d", **unset
    )
    about = "use the guests of other builds that an unsigned store holds"
    group.add_argument("--trust-store", dest="store_trusted", action="store_true", help=about, **unset)


def store_from(options: argparse.Namespace, *, create: bool = True) -> SessionStore | None:
    chosen = {name.removeprefix("store_"): value for name, value in vars(options).items() if name.startswith("store_")}
    if options.store is None:
        if chosen:
            raise UsageError("--history, --quota, --expire-after and --trust-store need --store URL")
        return None
    from ..sessions.store.store import SessionStore

    # A key that was read from a file often has a line end, or a byte-order mark.
    key = os.environ.get(KEY_VARIABLE, "").removeprefix("\ufeff").strip()
    return SessionStore(options.store, key=key or None, create=create, **chosen)


def sandbox_from(options: argparse.Namespace, *, with_tools: bool = True, max_concurrency: int = 64) -> Sandbox:
    if options.record and not options.audit:
        raise UsageError("--record needs --audit FILE")
    return Sandbox(
        tools=tools_from(options) if with_tools else (),
        limits=limits_from(options),
        mounts=options.mount,
        packages=options.package,
        preload=options.preload,
        guest=options.guest,
        audit=AuditLog(options.audit, full=options.record) if options.audit else None,
        max_concurrency=max_concurrency,
        store=store_from(options) if "store" in options else None,
        type_check=options.type_check,
    )


def add_sandbox_options(parser: argparse.ArgumentParser, *, with_tools: bool = True) -> None:
    add_environment_options(parser)
    add_mount_option(parser)
    if with_tools:
        parser.add_argument(
            "--tools", metavar="FILE.py", action="append", default=[], help="a file of tools; may be repeated"
        )
        parser.add_argument("--user", help="the user on whose behalf tools are called")
    parser.add_argument("--type-check", action="store_true", help="reject a wrong tool call before any code runs")
    parser.add_argument("--audit", metavar="FILE", help="append a line of JSON for each run")
    parser.add_argument("--record", action="store_true", help="with --audit: record all that a replay needs")
    add_limit_options(parser)


def add_client_timeout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--client-timeout",
        type=seconds,
        default=20,
        metavar="SECONDS",
        help="how long an HTTP client may stall in sending or reading (default: 20)",
    )


def add_mount_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mount", type=mount, action="append", default=[], metavar="HOST:GUEST[:MODE]", help="ro, overlay or rw"
    )


def add_limit_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("limits", "Sizes are in bytes, KB, MB or GB, each 1024 of the one before.")
    unset = argparse.SUPPRESS
    group.add_argument("--timeout", type=seconds, default=unset, metavar="SECONDS", help="or none (default: 30)")
    for flag, name in (_SIZE_FLAGS | _COUNT_FLAGS).items():
        value = getattr(DEFAULTS, name)
        kind, shown, metavar = (size, size_text(value), "SIZE") if flag in _SIZE_FLAGS else (count, f"{value:,}", "N")
        group.add_argument(f"--{flag}", dest=name, type=kind, default=unset, metavar=metavar, help=f"default: {shown}")


def limits_from(options: argparse.Namespace) -> Limits:
    return Limits(**{name: value for name, value in vars(options).items() if name in vars(DEFAULTS)})


def tools_from(options: argparse.Namespace) -> list[ToolLike]:
    return [tool for number, name in enumerate(options.tools) for tool in _load_tools(Path(name), f"_tools_{number}")]


def _load_tools(path: Path, module_name: str) -> list[ToolLike]:
    """What `__all__` lists, or else each public Tool, and each public function that the file itself defines."""
    loader = importlib.machinery.SourceFileLoader(module_name, str(path))
    spec = importlib.util.spec_from_loader(module_name, loader)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))
    try:
        with redirect_stdout(sys.stderr):
            loader.exec_module(module)
        if hasattr(module, "__all__"):
            return [getattr(module, name) for name in module.__all__]
    except (Exception, SystemExit) as error:
        raise UsageError(f"Cannot load tools from {path}: {type(error).__name__}: {error}") from error
    public = [value for name, value in vars(module).items() if not name.startswith("_")]
    tools: list[ToolLike] = [value for value in public if isinstance(value, Tool)]
    # A function that a Tool wraps must not also be offered bare, without that Tool's user or approval.
    wrapped = [inner for value in vars(module).values() if isinstance(value, Tool) for inner in layers(value.function)]
    functions = [value for value in public if callable(value) and inspect.isfunction(inspect.unwrap(value))]
    tools += [value for value in functions if value.__module__ == module_name and value not in wrapped]
    if not tools:
        raise UsageError(f"{path} defines no public function or Tool")
    return list(dict.fromkeys(tools))

"""Makes the guest's module again, with shared libraries linked in. The host runs this in a process of its own."""

from __future__ import annotations

import json
import re
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path

from ..build import BuildError, pipeline
from ..build.tuning import PROFILE, tune
from ..build.wasm.binary import Unsupported
from ..build.wasm.module import encode_module
from ..build.wasm.profile import parse_profile
from . import casts
from .hollow import Hollowed, hollow, refill


def link(libraries: Mapping[str, bytes], scratch: Path) -> bytes:
    """The libraries go by relative paths that the caller has checked. Their order gives each its `guest_path`."""
    pipeline.require_pinned("componentize-py")
    twins: list[Hollowed] = []
    folders = []
    for position, (name, library) in enumerate(libraries.items()):
        try:
            twins.append(hollow(library, position))
        except Unsupported as error:
            raise BuildError(f"{name} cannot be linked: {error}") from error
        folders.append(scratch / f"library{position}")
        (path := folders[-1] / name).parent.mkdir(parents=True)
        path.write_bytes(twins[-1].library)
    component = pipeline.componentize("boot", scratch, folders)
    component.write_bytes(refill(component.read_bytes(), twins))
    module = pipeline.untuned_module(component)
    dispatchers = casts.add_dispatchers(module)
    # Before tuning copies the small callers elsewhere, but after it has made the loop's usual calls direct.
    casts.use_dispatchers(module, dispatchers, casts.CALLERS)
    tune(module, parse_profile(PROFILE.read_text()))
    casts.use_dispatchers(module, dispatchers, casts.INTERPRETER_LOOP)
    return encode_module(module)


def _explained(error: Exception) -> str:
    """componentize-py has a line for each symbol that nothing defines."""
    lacking: dict[str, list[str]] = {}
    for library, symbol in re.findall(r"^\t/\d+/(\S+) needs (\S+)", str(error), re.MULTILINE):
        lacking.setdefault(library, []).append(symbol)
    listed = "; ".join(f"{library} needs {', '.join(symbols[:12])}" for library, symbols in lacking.items())
    return f"{listed}, which the guest does not have. Use such a package through a tool" if lacking else str(error)


def main() -> None:
    """The folder holds the libraries under their numbers, and their names in a JSON list. It gets the module."""
    folder = Path(sys.argv[1])
    names = json.loads((folder / "names").read_bytes())
    try:
        module = link({name: (folder / str(number)).read_bytes() for number, name in enumerate(names)}, folder)
    except (BuildError, Unsupported) as error:
        sys.exit(_explained(error))
    (folder / "module").write_bytes(zlib.compress(module))


if __name__ == "__main__":
    main()

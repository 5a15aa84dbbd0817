"""Makes the guest's module again, with shared libraries linked in. The host runs this in a process of its own."""

from __future__ import annotations

import json
import re
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path

from ..build import BuildError, pipeline
from ..build.wasm.binary import Unsupported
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
    return pipeline.finished_module(component)


def _explained(error: Exception) -> str:
    """componentize-py lists each symbol that nothing defines, with its type, under the library that needs it."""
    _, is_unresolved, listing = str(error).partition("unresolved symbol")
    lacking = re.findall(r"/\d+/(\S+) needs:((?:\s+\S+ \(.*\))+)", listing) if is_unresolved else []
    lines = (
        f"{name} needs {', '.join(re.findall(r'([^ ]+) [(].*', ' '.join(found.split(chr(9))))[:12])}"
        for name, found in lacking
    )
    return f"{'; '.join(lines)}, which the guest does not have" if lacking else str(error)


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

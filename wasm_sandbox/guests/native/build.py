"""What is kept in the cache of one package: all that the guest needs of it beyond its installed files."""

from __future__ import annotations

import io
import zipfile
from dataclasses import dataclass, field

from ..parts import zipped


@dataclass(frozen=True)
class Build:
    # Shared libraries, by their paths in /packages. Those for Emscripten must be adapted before they are linked.
    wasi: dict[str, bytes] = field(default_factory=dict)
    emscripten: dict[str, bytes] = field(default_factory=dict)
    # Other files, which replace the installed ones.
    files: dict[str, bytes] = field(default_factory=dict)

    def packed(self) -> bytes:
        return zipped({f"{kind}/{name}": data for kind, group in vars(self).items() for name, data in group.items()})

    @classmethod
    def unpacked(cls, content: memoryview) -> Build:
        build = cls()
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for entry in archive.namelist():
                kind, _, name = entry.partition("/")
                vars(build)[kind][name] = archive.read(entry)
        return build

"""Builds the guest when a wheel is built, so that git and the sdist hold no binary."""

import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GuestBuildHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, self.root)
        from python_wasm import guest_files

        built = guest_files().module.parent
        build_data["artifacts"].append("/python_wasm/_built/")
        # `license-files` cannot name these, since they are made with the guest. They go beside those that it names.
        dist_info = f"{self.metadata.name.replace('-', '_')}-{self.metadata.version}.dist-info"
        build_data["force_include"][str(built / "licences")] = f"{dist_info}/licenses/licences"

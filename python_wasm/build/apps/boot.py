"""The program baked into the guest. It only hands the channel to the runner, which the host serves as files."""

import sys

import wit_world


class WitWorld(wit_world.WitWorld):  # type: ignore[misc]
    def run(self) -> None:
        if "_sandbox.main" not in sys.modules:
            sys.dont_write_bytecode = True
            sys.path[:] = ["/python", "/runner"]
            sys.path_importer_cache.clear()
            __import__("_sandbox.main")
        sys.modules["_sandbox.main"].serve(wit_world.call)

"""The host's layers, and how many of each one's branches the targets take together.

A target's COVERS is only the part of a layer that it aims at. These are the whole layers, with what no target aims at.
"""

import targets

LAYERS = {
    "WASI tables": ["wasm_sandbox/abi/*.py"],
    "file system": ["wasm_sandbox/system/*.py", "wasm_sandbox/run/mounts.py", "wasm_sandbox/run/write_back.py"],
    "channel": [f"wasm_sandbox/guests/{name}.py" for name in ("channel", "data", "exceptions", "outcome", "results")],
    "gate": [
        *(f"wasm_sandbox/tools/{name}.py" for name in ("approval", "catalogue", "dispatcher", "gate", "invocation")),
        "wasm_sandbox/tools/names.py",
        "wasm_sandbox/tools/validation/*.py",
    ],
    "blobs": [
        *(f"wasm_sandbox/sessions/{name}.py" for name in ("blob", "checks", "difference", "loose_player", "replay")),
        "wasm_sandbox/sessions/saved.py",
        "wasm_sandbox/_util/envelope.py",
        "wasm_sandbox/run/journal.py",
        "runtimes/paused.py",
    ],
    # All but postgres*.py.
    "store": ["wasm_sandbox/sessions/store/[!p]*.py", "wasm_sandbox/sessions/store/pages.py"],
    "exact values": ["python_wasm/runner/values/*.py"],
    "service's messages": [
        "wasm_sandbox/remote/protocol/*.py",
        *(f"wasm_sandbox/remote/{name}.py" for name in ("forwarding", "hosting", "server/bodies")),
        *(f"wasm_sandbox/remote/client/{name}.py" for name in ("api", "relayed", "turns", "websocket")),
    ],
    "reply reader": [
        "runtimes/reading/*.py",
        "runtimes/codeact/replies.py",
        *(f"runtimes/models/{name}.py" for name in ("*_reply", "stop_reasons", "transport")),
    ],
}


def count_branches(meter, files):
    """coverage.py's own percentage mixes lines with branches."""
    exits = [both for file in files for both in meter.branch_stats(str(targets.ROOT / file)).values()]
    return {"all": sum(total for total, _ in exits), "taken": sum(taken for _, taken in exits)}


def branches_by_layer(data_files):
    """From the data that coverage.py kept for each target."""
    import coverage

    meter = coverage.Coverage(data_file=None, config_file=False, branch=True)
    meter.combine([str(file) for file in data_files], keep=True)
    return {name: count_branches(meter, targets.files_in(patterns)) for name, patterns in LAYERS.items()}

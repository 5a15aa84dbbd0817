"""The table of docs/compiled.md. Names on the command line choose some of its rows.

Each package is installed into a folder of its own, and gets a cache that holds only the plain guest. Each start is a
new process, timed from its launch to the result of a line that uses the package.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

USES = {
    "pydantic": "import pydantic; assert pydantic.TypeAdapter(int).validate_python('3') == 3",
    "regex": r"import regex; assert regex.findall(r'\p{Lu}', 'aBc') == ['B']",
    "xxhash": "import xxhash; assert xxhash.xxh32(b'').hexdigest() == '02cc5d05'",
    "lz4": "from lz4 import frame; assert frame.decompress(frame.compress(b'ab' * 99)) == b'ab' * 99",
    "ciso8601": "import ciso8601; assert ciso8601.parse_datetime('2024-03-03T10:00Z').hour == 10",
    "mmh3": "import mmh3; assert mmh3.hash('foo') == -156908512",
    "bitarray": "from bitarray import bitarray; assert bitarray('1011').count() == 3",
    "brotli": "import brotli; assert brotli.decompress(brotli.compress(b'ab' * 99)) == b'ab' * 99",
    "msgpack[native]": "import msgpack._cmsgpack as c; assert c.unpackb(c.Packer().pack([2**40])) == [2**40]",
    "markupsafe": "import markupsafe; assert markupsafe.escape('<') == '&lt;'",
    "msgpack": "import msgpack; assert msgpack.packb(1) == b'\\1'",
    "simplejson": "import simplejson; assert simplejson.loads('[1]') == [1]",
    "pyyaml": "import yaml; assert yaml.safe_load('a: 1') == {'a': 1}",
    "wrapt": "import wrapt; assert len(wrapt.ObjectProxy([1])) == 1",
    "multidict": "import multidict; assert multidict.CIMultiDict(a=1)['A'] == 1",
    "ujson": "import ujson",
    "orjson": "import orjson",
    "psutil": "import psutil",
    "pycryptodome": "from Crypto.Cipher import AES",
    "lxml": "import lxml.etree",
    "numpy": "import numpy",
}
START = """
import sys, wasm_sandbox
try:
    print(wasm_sandbox.Sandbox(packages=[sys.argv[1]]).run(sys.argv[2]).error or "runs")
except wasm_sandbox.SetupError as error:
    print(error)
"""


def start(package, variables):
    started = time.perf_counter()
    command = [sys.executable, "-c", START, package, USES[package]]
    finished = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    return time.perf_counter() - started, finished.stdout.strip().splitlines()[-1], "linking" in finished.stderr


with tempfile.TemporaryDirectory() as scratch:
    plain, site, cache = (Path(scratch, name) for name in ("plain", "site", "cache"))
    prepare = [sys.executable, "-m", "wasm_sandbox", "prepare"]
    subprocess.run(prepare, env=os.environ | {"WASM_SANDBOX_CACHE": str(plain)}, check=True, capture_output=True)
    search_path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"WASM_SANDBOX_CACHE": str(cache), "PYTHONPATH": search_path}
    print("| Package | Outcome | First start | Cached start | Load |")
    for package in sys.argv[1:] or USES:
        name = package.partition("[")[0]
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", site, name]
        subprocess.run(install, check=True, capture_output=True)
        version = next(path for path in site.glob("*.dist-info") if path.name.lower().startswith(f"{name}-"))
        shutil.copytree(plain, cache)
        first, outcome, is_linked = start(package, variables)
        cached = f"{min(start(package, variables)[0] for _ in range(3)):.2f} s" if outcome == "runs" else ""
        row = [
            f"{package} {version.stem.partition('-')[2]}",
            outcome + ", linked" * is_linked,
            f"{first:.0f} s",
            cached,
        ]
        print(f"| {' | '.join(row)} | {os.getloadavg()[0]:.1f} |", flush=True)
        shutil.rmtree(site)
        shutil.rmtree(cache)

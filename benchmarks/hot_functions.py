"""Prints python_wasm/build/hot.txt: the guest's functions that everyday code spends its time in. It needs Linux perf.

Empty that file first, since a function that is inlined does not show.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter

from workloads import BROAD, WORKLOADS

SHARE = 0.0004
SCRIPT = (
    "import sys, wasm_sandbox; box = wasm_sandbox.Sandbox(); [box.run(sys.argv[1]) for _ in range(int(sys.argv[2]))]"
)

hot = set()
subprocess.run([sys.executable, "-c", SCRIPT, "", "1"], check=True)
for code, times in [*((code, 10) for code in (WORKLOADS | BROAD).values()), ("print(1 + 1)", 3000)]:
    with tempfile.NamedTemporaryFile() as data:
        record = ["perf", "record", "-q", "-F", "10000", "-o", data.name]
        subprocess.run([*record, sys.executable, "-c", SCRIPT, code, str(times)], check=True)
        samples = subprocess.check_output(["perf", "script", "-F", "ip,sym", "-i", data.name], text=True)
    counts = Counter(re.findall(r"function\[\d+\]::(\w+)$", samples, re.MULTILINE))
    hot |= {name for name, count in counts.items() if count > max(2, SHARE * counts.total())}
print(*sorted(hot), sep="\n")

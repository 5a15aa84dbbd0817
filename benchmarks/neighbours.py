"""What a guest that makes the host work costs others: how late it ends, and how slow a small run beside it gets.

    python benchmarks/neighbours.py [a word of the cases to run]

Each case has a time limit of 1 s, a session of its own, and an `rw` mount at /m that holds `many` and `large`.
"""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wasm_sandbox import Mount, Sandbox

HEAD = """
import os, select, shutil
f, size, deep = open('f', 'w+b', 0), 60 << 20, '/'.join('d' * 58)
def fill(folder, count):
    os.makedirs(folder, exist_ok=True)
    for n in range(count): os.mkdir(f'{folder}/{n}')
"""
CASES = {
    "compute only": "while True: pass",
    "small calls": "while True: os.stat('f')",
    "truncate": "while True: f.truncate(size); f.truncate(0)",
    "seek and write": "while True: f.seek(size); f.write(b'x'); f.truncate(0)",
    "large writes": "data = bytes(size)\nwhile True: f.seek(0); f.write(data); f.truncate(0)",
    "large overwrites": "data = bytes(size)\nwhile True: f.seek(0); f.write(data)",
    "large reads": "f.truncate(size)\nwhile True: f.seek(0); f.read()",
    "large output": "data = bytes(size)\nwhile True: os.write(1, data)",
    "pipe": "r, w = os.pipe()\nwhile True: os.write(w, bytes(size)); [os.read(r, 1 << 20) for _ in range(60)]",
    "random bytes": "while True: os.urandom(1 << 20)",
    "poll": "files = [open('f') for _ in range(200)]\nwhile True: select.select(files, [], [], 0)",
    "append to a mounted file": "open('/m/large', 'ab', 0).write(b'x')",
    "list a mount": "while True: os.listdir('/m/many')",
    "list memory": "fill('a', 5000)\nwhile True: os.listdir('a')",
    "rename a tree": "fill('a', 5000); os.makedirs(deep)\nwhile True: os.rename('a', deep); os.rename(deep, 'a')",
    "long paths": "while True: os.stat('./' * 2000 + 'f')",
    "chains of links": "os.symlink('./' * 2000 + 'l', 'l')\nwhile True: os.path.exists('l')",
    "large tool calls": "rows = list(range(50_000))\nwhile True: count(rows)",
    "a large result": "list(range(1_000_000))",
    "keep much memory": "data = b'x' * (200 << 20)",
    "keep a large file": "f.truncate(size)",
    "keep a deep tree": "fill('a', 5000); os.makedirs(deep); os.rename('a', deep + '/a')",
    "save files": "for n in range(1500): open(f'/m/{n}', 'w').close()",
    "save replacements": "for n in range(1000): open(f'/m/many/{n}', 'wb', 0).write(b'x')",
    "save removals": "for n in range(3000): os.remove(f'/m/many/{n}')",
    "save a move": "os.rename('/m/many', '/m/moved')",
    "save a deep tree": "fill('/m/a', 2000); os.makedirs('/m/' + deep); os.rename('/m/a', f'/m/{deep}/a')",
}


def count(rows: list[int]) -> int:
    return len(rows)


def measure(sandbox: Sandbox, code: str) -> str:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool, sandbox.session() as session:
        Path(folder, "many").mkdir()
        for number in range(9000 * ("many" in code)):
            Path(folder, "many", str(number)).touch()
        Path(folder, "large").write_bytes(bytes((60 << 20) * ("large" in code)))

        def busy() -> tuple[str, float]:
            started = time.monotonic()
            status = session.run(HEAD + code, mounts=[Mount(folder, "/m", "rw")], timeout_ms=1000).status
            seconds = time.monotonic() - started
            session.run("")  # waits for the snapshot
            return status, seconds

        running, waits = pool.submit(busy), []
        while not running.done():
            started = time.monotonic()
            time.sleep(0.002)
            sandbox.run("1 + 1")
            waits.append((time.monotonic() - started - 0.002) * 1000)
        status, seconds = running.result()
    return f"{status:8} {seconds:5.2f} s {statistics.median(waits):8.1f} ms {max(waits):8.1f} ms"


if __name__ == "__main__":
    with Sandbox(tools=[count]) as shared:
        shared.run("1")
        print(f"{'case':26} status    ended in    median       worst")
        for name, case in CASES.items():
            if any(word in name for word in sys.argv[1:] or [""]):
                print(f"{name:26} {measure(shared, case)}", flush=True)

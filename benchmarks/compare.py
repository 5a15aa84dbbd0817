"""Measures wasm-sandbox beside its peers, all in turn in one run: `python3.13 benchmarks/compare.py [--chart FILE]`.

It installs this checkout, pydantic-monty and pyeryx in a new virtual environment. With --here it uses the current one.
"""

import argparse
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

HERE = Path(__file__).parent

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--here", action="store_true")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    options = parser.parse_args()
    if options.here:
        import measurements

        measurements.main(options.chart)
    else:
        with tempfile.TemporaryDirectory() as folder:
            venv.create(folder, with_pip=True)
            python = Path(folder, "bin", "python")
            subprocess.run([python, "-m", "pip", "install", "-q", HERE.parent, "pydantic-monty", "pyeryx"], check=True)
            sys.exit(subprocess.run([python, __file__, "--here", *sys.argv[1:]]).returncode)

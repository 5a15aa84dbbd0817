"""Measures this checkout against the first release, and beside its peers: `python3 benchmarks/compare.py`.

It installs what it needs in a new virtual environment. With --here it uses the current one.
"""

import argparse
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import release

HERE = Path(__file__).parent
# The last two build the guest of an earlier commit.
NEEDED = ["pydantic-monty", "pyeryx", "componentize-py==0.25.1", "tzdata==2026.6"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--here", action="store_true")
    parser.add_argument("--against", default=release.BASELINE, metavar="COMMIT_OR_FOLDER")
    parser.add_argument("--only", choices=["release", "peers"])
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    options = parser.parse_args()
    if not options.here:
        with tempfile.TemporaryDirectory() as folder:
            venv.create(folder, with_pip=True)
            python = Path(folder, "bin", "python")
            subprocess.run([python, "-m", "pip", "install", "-q", f"{HERE.parent}[serve]", *NEEDED], check=True)
            sys.exit(subprocess.run([python, __file__, "--here", *sys.argv[1:]]).returncode)
    if options.only != "peers":
        release.main(options.against)
    if options.only != "release":
        import measurements

        measurements.main(options.chart)

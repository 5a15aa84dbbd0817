"""Fuzzes the targets under atheris, and prints a table of their cases and branch coverage.

A campaign can be stopped and resumed: each target's corpus and counts are kept, and add up until --reset. With neither
--minutes nor --cases it only prints the table. A finding stays in the target's `findings` folder, and fails each later
campaign until it is fixed.
"""

import argparse
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import layers
import targets
import worker


def run(name, options):
    """Tells whether the target has no finding."""
    folder = options.corpus.resolve() / name
    if options.reset:
        shutil.rmtree(folder, ignore_errors=True)
    is_sound = not any(folder.glob("findings/*")) or worker.start("replay", name, folder)
    if is_sound and (options.minutes or options.cases):
        is_sound = worker.start("fuzz", name, folder, cases=options.cases, seconds=options.minutes * 60)
    if is_sound and (folder / "inputs").exists() and targets.load(name).COVERS:
        is_sound = worker.start("measure", name, folder)
    if not is_sound:
        log = (folder / "log.txt").read_text(errors="replace")
        print(f"{name}: FINDING, kept in {folder / 'findings'}\n{log[-4000:]}", file=sys.stderr, flush=True)
    return is_sound


def share(branches):
    return f"{100 * branches['taken'] // branches['all']}% of {branches['all']}" if branches["all"] else ""


def table(names, corpus):
    rows = ["| Target | Cases | Cases a second | Branches covered |", "|---|---|---|---|"]
    counts = {name: worker.counts(corpus / name) for name in names}
    for name, count in counts.items():
        path = corpus / name / "branches.json"
        covered = share(json.loads(path.read_text())) if path.exists() else ""
        rows.append(f"| `{name}` | {count['cases']:,} | {count['cases'] / (count['seconds'] or 1):,.0f} | {covered} |")
    cases, seconds = (sum(count[key] for count in counts.values()) for key in ("cases", "seconds"))
    return "\n".join([*rows, "", f"{cases:,} cases in {seconds / 60:.1f} minutes of CPU."])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"by default all: {', '.join(targets.NAMES)}")
    parser.add_argument("--minutes", type=float, default=0, help="stop each target after this much more CPU time")
    parser.add_argument("--cases", type=int, help="stop each target after this many more cases")
    parser.add_argument("--reset", action="store_true", help="first forget these targets' inputs, counts and findings")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many targets run at once")
    parser.add_argument("--corpus", type=Path, default=targets.ROOT / "fuzz/corpus", help="where all is kept")
    options = parser.parse_args()
    names = options.targets or targets.NAMES
    if unknown := set(names) - set(targets.NAMES):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    with ThreadPoolExecutor(options.jobs) as pool:
        are_sound = list(pool.map(lambda name: run(name, options), names))
    print(table(names, options.corpus))
    # Only now has every target been measured on this tree.
    if not options.targets and all(are_sound) and (data_files := list(options.corpus.glob("*/coverage.db"))):
        for layer, branches in layers.branches_by_layer(data_files).items():
            print(f"The {layer}: {share(branches)} branches.")
    return not all(are_sound)


if __name__ == "__main__":
    sys.path[1:1] = [str(targets.ROOT), str(targets.ROOT / "tests")]
    sys.exit(main())

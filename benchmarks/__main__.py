"""Run benchmarks and print their table: python -m benchmarks [NAME ...]. A run of all also writes the docs' page."""

import argparse
import dataclasses
import importlib
import json
import os
from pathlib import Path

from benchmarks import harness

NAMES = (
    "jax_trainings",
    "small_trainings",
    "rl_tools_trainings",
    "gymnasium_trainings",
    "traced",
    "arrays",
    "layers",
    "models",
    "collect",
    "games",
    "robots",
    "replay",
    "advantages",
    "rl_tools_objects",
    "scaling",
    "sweeps",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"gpu, or some of {', '.join(NAMES)}; those by default"
    )
    parser.add_argument("--keep", type=Path, help="a file for the rows so far, from which a run goes on")
    arguments = parser.parse_args()
    names, kept = arguments.names or NAMES, arguments.keep
    if unknown := set(names) - ({"gpu"} if len(names) == 1 else set()) - set(NAMES):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if "gpu" in names:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of the card's memory
    else:
        harness.use_one_core()
    report = importlib.import_module("benchmarks.report")  # only now: it loads NumPy
    limits, rows = report.measure_limits(), []
    print(report.machine(limits), harness.HEADER, sep="\n\n")
    done = json.loads(kept.read_text()) if kept and kept.exists() else {}
    for name in names:
        known = [harness.Row(**row) for row in done.get(name, [])]
        done[name] = []
        for row in known or importlib.import_module(f"benchmarks.{name}").rows():
            print(row.markdown(limits), flush=True)
            rows.append(row)
            done[name].append(dataclasses.asdict(row))
        if kept:
            kept.write_text(json.dumps(done, default=float))
    if names is NAMES:
        report.write(rows, limits)


if __name__ == "__main__":
    main()

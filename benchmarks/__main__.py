"""Run benchmarks and print their table: python -m benchmarks [NAME ...]. A run of all also writes the docs' page."""

import argparse
import importlib
import os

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
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"gpu, or some of {', '.join(NAMES)}; those by default"
    )
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - ({"gpu"} if len(names) == 1 else set()) - set(NAMES):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if "gpu" in names:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of the card's memory
    else:
        harness.use_one_core()
    report = importlib.import_module("benchmarks.report")  # only now: it loads NumPy
    limits, rows = report.measure_limits(), []
    print(report.machine(limits), harness.HEADER, sep="\n\n")
    for name in names:
        for row in importlib.import_module(f"benchmarks.{name}").rows():
            print(row.markdown(limits), flush=True)
            rows.append(row)
    if names is NAMES:
        report.write(rows, limits)


if __name__ == "__main__":
    main()

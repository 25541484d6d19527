"""Run benchmarks and print their table: python -m benchmarks [NAME ...]."""

import argparse
import importlib

from benchmarks import harness

NAMES = (
    "ppo",
    "sac",
    "collect",
    "networks",
    "scaling",
    "training_parts",
    "replay",
    "normalizer",
    "advantages",
    "gymnasium_tasks",
    "gpu",
    "saving",
    "compiling",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(NAMES)}; all by default")
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    harness.use_one_core()
    print(harness.HEADER)
    for name in names:
        for row in importlib.import_module(f"benchmarks.{name}").rows():
            print(row.markdown(), flush=True)


main()

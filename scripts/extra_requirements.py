"""Print the requirements of one of the project's extras, or with "build" those of a build, for the Makefile."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def requirements(extras: dict[str, list[str]], name: str) -> Iterator[str]:
    for requirement in extras[name]:
        if own := re.fullmatch(r"rltools_py\[(.*)\]", requirement):
            for other in own[1].split(","):
                yield from requirements(extras, other)
        else:
            yield requirement


if __name__ == "__main__":
    settings = tomllib.loads(Path("pyproject.toml").read_text())
    build = [*settings["build-system"]["requires"], "cmake", "ninja"]
    print(*requirements(settings["project"]["optional-dependencies"] | {"build": build}, sys.argv[1]), sep="\n")

"""Print the requirements of one of the project's extras, for the Makefile."""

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
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    print(*requirements(project["optional-dependencies"], sys.argv[1]), sep="\n")

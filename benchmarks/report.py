"""The table and the chart of docs/benchmarks.md."""

import importlib.metadata
import platform
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from benchmarks.harness import HEADER, Limits, Row, timed
from matplotlib.figure import Figure

from rltools_py import _native
from rltools_py._compile import toolchain

DOCS = Path(__file__).parents[1] / "docs"
PACKAGES = ("numpy", "torch", "jax", "optax", "numba", "stable-baselines3", "gymnasium", "cpprb", "torchrl", "tianshou")


def measure_limits() -> Limits:
    with tempfile.TemporaryDirectory() as folder:
        code, program = Path(__file__).with_name("peak.cpp"), Path(folder, "peak")
        subprocess.run(
            [*toolchain.compiler(), "-std=c++17", "-O2", *_native.core.FLAGS.split(), code, "-o", program], check=True
        )
        peak = float(subprocess.check_output([program]))
    source, target = np.ones((2, 2**27), np.uint8)
    copy = min(timed(lambda: np.copyto(target, source)) for _ in range(8))
    return Limits(peak, 2 * source.nbytes / copy)


def machine(limits: Limits) -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES)
    return (
        f"{named[1] if named else platform.processor()}, with our {_native.INSTRUCTION_SET} extension. One core's peak "
        f"is {limits.flops / 1e9:.0f} GFLOP/s, and its memory bandwidth {limits.bandwidth / 1e9:.0f} GB/s.\n"
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}, {versions}."
    )


def chart(rows: Sequence[Row]) -> None:
    figure = Figure((12, 0.27 * len(rows) + 0.8), layout="constrained")
    axes = figure.subplots()
    axes.barh([row.work.replace("`", "") for row in rows], [row.ratio - 1 for row in rows], left=1)
    for place, row in enumerate(rows):
        peer = min(row.peers, key=row.peers.__getitem__)
        axes.text(1.03 * max(row.ratio, 1), place, f"{row.ratio:.3g}, {peer}", va="center")
    axes.set(xscale="log", xlabel="times as fast as the fastest peer", ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlim(right=2.5 * max(row.ratio for row in rows))
    axes.xaxis.set_major_formatter("{x:g}")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rltools_py"}):
        figure.savefig(DOCS / "benchmarks.svg", metadata={"Date": None, "Creator": None})


def write(rows: Sequence[Row], limits: Limits) -> None:
    """Replace the page's last section."""
    page, heading = DOCS / "benchmarks.md", "## Results\n"
    table = "\n".join([HEADER, *(row.markdown(limits) for row in rows)])
    page.write_text(f"{page.read_text().partition(heading)[0]}{heading}\n{machine(limits)}\n\n{table}\n")
    chart(rows)

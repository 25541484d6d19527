"""A program as text."""

import enum

import numpy as np

from rltools_py._devices.array import DeviceArray
from rltools_py._native import core, numpy_dtype

_LONGEST_LIST = 6


def _shown(attribute: object) -> str:
    if isinstance(attribute, enum.Enum):
        return attribute.name.lower()
    if isinstance(attribute, list) and len(attribute) > _LONGEST_LIST:
        return f"[{', '.join(map(str, attribute[:3]))}, ... {len(attribute)} in all]"
    if isinstance(attribute, np.ndarray | DeviceArray):
        return f"{attribute.dtype}{list(attribute.shape)}"
    return repr(attribute) if isinstance(attribute, int | float | str | list) else type(attribute).__name__


def explain(name: str, program: core.Program, labels: dict[int, str]) -> str:
    """Its stages in the order in which they run, an op a line, as `result[width] = op(inputs; attributes)`."""
    names: dict[int, str] = {}

    def given(value: int) -> str:
        if value in labels:
            return labels[value]
        native, rows, width, address = program.describe(value)
        if rows * width > 1 or not address:
            return f"constant[{rows * width}]"
        dtype = numpy_dtype(native)
        return f"{core.bytes_at(program, address, dtype.itemsize).view(dtype).item():g}"

    def made(value: int, stage_rows: int) -> str:
        names[value] = f"v{len(names)}"
        _, rows, width, _ = program.describe(value)
        return f"{names[value]}[{width}]" if rows in (1, stage_rows) else f"{names[value]}[{rows} x {width}]"

    stages = program.stages()
    lines = [f"{name}: {sum(len(ops) for _, _, ops in stages)} ops in {len(stages)} stages"]
    for rows, tile, ops in stages:
        lines.append("once:" if rows == 1 else f"for {rows} rows, in tiles of {min(rows, tile)}:")
        for op, inputs, outputs, attributes, _ in ops:
            operands = ", ".join(names.get(value) or given(value) for value in inputs)
            settings = ", ".join(f"{key}={_shown(value)}" for key, value in attributes.items())
            operands = "; ".join(filter(None, (operands, settings)))
            results = ", ".join(made(value, rows) for value in outputs)
            lines.append(f"  {results} = {op}({operands})" if results else f"  {op}({operands})")
            for key, body in attributes.items():
                if isinstance(body, core.Program) and "labels" in vars(body):
                    lines += [f"    {line}" for line in explain(key, body, vars(body)["labels"]).splitlines()]
    returned = ", ".join(names[value] for value in program.outputs)
    return "\n".join([*lines, f"return {returned or None}"])

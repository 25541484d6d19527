"""A program as text."""

from rltools_py._native import core, numpy_dtype


def explain(name: str, program: core.Program, labels: dict[int, str]) -> str:
    """Its stages in the order in which they run, an op a line, with the size of a row of each result."""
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
        for op, inputs, outputs, _ in ops:
            operands = ", ".join(names.get(value) or given(value) for value in inputs)
            results = ", ".join(made(value, rows) for value in outputs)
            lines.append(f"  {results} = {op}({operands})" if results else f"  {op}({operands})")
    returned = ", ".join(names[value] for value in program.outputs())
    return "\n".join([*lines, f"return {returned or None}"])

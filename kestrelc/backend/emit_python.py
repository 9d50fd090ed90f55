"""Writes a program as a script that needs only openfhe and numpy."""

import dataclasses
import hashlib
import io
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kestrelc.backend import rendering
from kestrelc.backend.bundle import bundle
from kestrelc.backend.listing import Listing
from kestrelc.backend.packed_vectors import pack_vectors
from kestrelc.ir.executable import Executable, Stage
from kestrelc.runtime.engines import check_planned
from kestrelc.runtime.files.results import INSECURE

SCRIPT = "kestrelc.backend.script"
# safetensors would be a third package to install.
REPLACED = {("kestrelc.runtime.files.arrays", "_open_safetensors")}


def python_files(executable: Executable, name: str) -> dict[str, bytes]:
    """The script called `name`, and its side file if the program's data is large."""
    check_planned(executable.client, "openfhe")
    listing = Listing(executable)
    data = _npz(executable)
    side_name = f"{name}.npz"
    side_files = {side_name: data} if len(data) > rendering.MOST_EMBEDDED_BYTES else {}
    helpers = ["main", "_open_safetensors"]
    helpers += ["run_table"] * bool(listing.tabled) + ["read_side_file"] * bool(side_files)
    script = rendering.render(
        "program.py.jinja",
        **listing.template_fields(_statements, _rows),
        support=bundle([(SCRIPT, helper) for helper in helpers], REPLACED),
        spec=_literal(executable.client),
        data=data,
        side_name=_literal(side_name) if side_files else None,
        sha256=hashlib.sha256(data).hexdigest(),
    )
    return {name: script, **side_files}


def _statements(listing: Listing, stage: Stage) -> Iterator[str]:
    for step in stage.instructions:
        operands = [*map(listing.name, step.args), *listing.numbers(step, str)]
        while operands[-1] == "None":
            operands.pop()
        target = "" if step.result is None else f"{listing.name(step.result)} = "
        yield f"{target}he.{step.op}({', '.join(operands)})"
        if step.frees:
            yield f"del {', '.join(map(listing.name, step.frees))}"


def _rows(listing: Listing, stage: Stage) -> Iterator[str]:
    def cells(registers: Iterable[int]) -> tuple[int, ...]:
        return tuple(listing.cells[register] for register in registers)

    for step in stage.instructions:
        to = None if step.result is None else listing.cells[step.result]
        numbers = listing.numbers(step, str)
        spelled = ", ".join(numbers) + "," * (len(numbers) == 1)
        yield f'("{step.op}", {to}, {cells(step.args)}, ({spelled}), {cells(step.frees)})'


def _npz(executable: Executable) -> bytes:
    """What `script.unpack_data` reads."""
    doubles, index = pack_vectors(executable.vectors)
    arrays: dict[str, Any] = {"doubles": doubles, "vectors": index}
    for i, name in enumerate(executable.client.inputs):
        arrays[f"example{i}"] = executable.example[name]
    if not executable.client.parameters.security_bits:
        arrays["warning"] = np.bytes_(INSECURE)
    stream = io.BytesIO()
    np.savez(stream, **arrays)
    return stream.getvalue()


def _arguments(instance: Any) -> Iterator[tuple[str, Any]]:
    """Each field that is not at its default. Those that a small class requires go unlabelled."""
    fields = dataclasses.fields(instance)
    for field in fields:
        if (value := getattr(instance, field.name)) != field.default:
            required = field.default is field.default_factory is dataclasses.MISSING
            yield "" if required and len(fields) <= 4 else f"{field.name}=", value


def _literal(value: Any, indent: int = 0) -> str:
    """Source for a tree of dataclasses, tuples and dicts, on one line wherever that fits."""
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
    if dataclasses.is_dataclass(value):
        opening, closing = f"{type(value).__name__}(", ")"
        entries = list(_arguments(value))
    elif isinstance(value, dict):
        opening, closing = "{}"
        entries = [(f"{key!a}: ", x) for key, x in value.items()]
    elif isinstance(value, tuple):
        opening, closing = "()"
        entries = [("", x) for x in value]
    else:
        return ascii(value.item() if isinstance(value, np.generic) else value)
    items = [label + _literal(x, indent + 4) for label, x in entries]
    line = ", ".join(items) + "," * (opening == "(" and len(items) == 1)
    # The rest of the line is for a label and a comma.
    if "\n" not in line and indent + len(opening + line) < rendering.WIDTH - 20:
        return opening + line + closing
    if opening == "(" and all(isinstance(x, int | float) for x in value):
        body = rendering.folded(line, indent + 4, hanging=0)
    else:
        body = "\n".join(f"{' ' * (indent + 4)}{item}," for item in items)
    return f"{opening}\n{body}\n{' ' * indent}{closing}"

"""Writes a program as C11 that calls the operations of kestrel.h."""

from collections.abc import Iterator

from kestrelc.backend.c_trailer import trailer
from kestrelc.backend.listing import Listing
from kestrelc.backend.rendering import NATIVE, render
from kestrelc.ir.executable import Executable, Instruction, Stage


def c_files(executable: Executable, name: str) -> dict[str, bytes]:
    """The C file called `name`, and its side file if the program's data is large."""
    comment, side_files = trailer(executable, name)
    return {name: c_source(executable) + comment, **side_files}


def c_source(executable: Executable) -> bytes:
    listing = Listing(executable)
    tabled_steps = [
        step
        for stage in executable.stages
        if stage.name in listing.tabled
        for step in stage.instructions
    ]
    plains = [step.plain for step in tabled_steps if step.plain]
    return render(
        "program.c.jinja",
        header=(NATIVE / "kestrel.h").read_text().rstrip(),
        **listing.template_fields(_statements, _rows),
        cases={op: _case(step) for op, step in {s.op: s for s in tabled_steps}.items()},
        has_plain_rows=bool(plains),
        coefficients=sorted({p.coefficient for p in plains if p.coefficient is not None}),
        cell_count=max(listing.cells.values(), default=-1) + 1,
    )


def _index(position: int | None) -> str:
    return "NONE" if position is None else str(position)


def _call(op: str, operands: list[str]) -> str:
    return f"kestrel_{op}({', '.join(['k', *operands])});"


def _to_free(step: Instruction) -> list[int]:
    return [r for r in step.frees if (step.op, r) != ("accumulate", *step.args[:1])]


def _statements(listing: Listing, stage: Stage) -> Iterator[str]:
    for step in stage.instructions:
        call = _call(step.op, [*map(listing.name, step.args), *listing.numbers(step, _index)])
        if step.result is None:
            yield call
        else:
            declaration = "" if step.result in listing.cells else "kestrel_ct "
            yield f"{declaration}{listing.name(step.result)} = {call}"
        if freed := _to_free(step):
            yield " ".join(_call("free", [listing.name(register)]) for register in freed)


def _rows(listing: Listing, stage: Stage) -> Iterator[str]:
    """One row for each call."""
    cells = listing.cells
    for step in stage.instructions:
        fields = [] if step.result is None else [f".to = {cells[step.result]}"]
        fields += [f".{field} = {cells[r]}" for field, r in zip("xy", step.args, strict=False)]
        numbers: list[int | None] = [*step.numbers]
        if plain := step.plain:
            fields.append(f".factor = {float(plain.factor)!r}")
            numbers += [plain.coefficient, plain.vector, plain.public]
        if numbers:
            fields.append(f".n = {{{', '.join(map(_index, numbers))}}}")
        yield f"{{{step.op.upper()}, {', '.join(fields)}}}"
        yield from (f"{{FREE, .x = {cells[register]}}}" for register in _to_free(step))


def _case(step: Instruction) -> str:
    """The statement that runs any row with the operation of `step`."""
    operands = [f"r[c->{field}]" for field in "xy"[: len(step.args)]]
    operands += [f"c->n[{i}]" for i in range(len(step.numbers))]
    if step.plain:
        operands += ["coefficient(c->n[0]) * c->factor", "c->n[1]", "c->n[2]"]
    return ("" if step.result is None else "r[c->to] = ") + _call(step.op, operands)

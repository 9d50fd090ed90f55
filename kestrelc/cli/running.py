"""The commands that try a program on this machine: run, check and tune."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import kestrelc
from kestrelc.cli.options import REAL_ENGINES, compile_options, json_option, open_program
from kestrelc.cli.terminal import print_json, print_written, progress_line, warn

_ENGINES = click.Choice([*REAL_ENGINES, "sim"])


@click.command()
@click.argument("file")
@click.option("--input", "inputs", metavar="FILE", help="By default, one that the program accepts.")
@click.option("-o", "--output", metavar="FILE", help="A .npz for the outputs.")
@click.option("--engine", type=_ENGINES, help="By default, the one that FILE is planned for.")
@json_option
@compile_options
def run(
    file: str,
    inputs: str | None,
    output: str | None,
    engine: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Encrypt one input, evaluate, decrypt, and measure the error.

    FILE is a .kdsl, a .kc or an emitted .c.
    """
    from kestrelc.cli.summaries import run_text
    from kestrelc.program.inputs import named_arrays
    from kestrelc.program.outputs import check_npz, paths_among
    from kestrelc.runtime.files.results import SIMULATED, write_npz

    if output is not None:
        check_npz(Path(output), paths_among(file, inputs, options["calibrate"]))
    arrays = None if inputs is None else named_arrays(inputs)
    with progress_line(f"preparing {file}") as progress:
        program = open_program(file, options, progress, engine)
        measured = program.measure(arrays, engine)
    plan, simulated = program.plan, measured.engine == "sim"
    if as_json:
        figures = {name: x for name, x in vars(measured).items() if name != "outputs"}
        print_json(plan | figures | {"simulated": simulated})
        if simulated:
            warn(SIMULATED)
    else:
        click.echo(run_text(plan, measured))
    _enforce_tolerance(measured.tolerance_used, plan)
    if output is not None:
        write_npz(Path(output), measured.outputs, program.executable.client, simulated)
        print_written([] if as_json else [output])


@click.command()
@click.argument("file")
@click.option("--input", "inputs", metavar="FILE", required=True, help="With a sample axis.")
@click.option("--engine", type=_ENGINES, default="sim", show_default=True)
@json_option
@compile_options
def check(file: str, inputs: str, engine: str, as_json: bool, **options: Any) -> None:
    """Run many samples, count the refusals, and measure the error."""
    from kestrelc.cli.summaries import check_text
    from kestrelc.program.inputs import named_arrays

    arrays = named_arrays(inputs)
    with progress_line(f"preparing {file}") as progress:
        program = open_program(file, options, progress, engine)
        result = program.check(arrays, engine)
    plan = program.plan
    if as_json:
        promised = ("tolerance", "predicted_error", "security_bits", "insecure")
        fields = asdict(result) | {name: plan[name] for name in promised}
        print_json(fields | {"simulated": engine == "sim"})
    else:
        click.echo(check_text(plan, result))
    _enforce_tolerance(result.tolerance_used, plan)


def _enforce_tolerance(used: float, plan: dict[str, Any]) -> None:
    if used > 1:
        raise kestrelc.KestrelError(
            f"the measured error is above the tolerance, by a factor of {used:.3g}",
            hint="" if plan["guard"] else "without the guard, inputs out of range are not refused",
        )


@click.command()
def tune() -> None:
    """Time this machine, so that plans predict its speed."""
    with progress_line("timing the engine"):
        factor = kestrelc.tune()
    click.echo(f"the vector engine's predicted times will be multiplied by {factor:.2f}")

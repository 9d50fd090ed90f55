"""The commands that make a program: compile and import."""

from pathlib import Path
from typing import Any, Literal

import click

import kestrelc
from kestrelc.cli.options import compile_options, is_source, json_option, open_program
from kestrelc.cli.terminal import print_json, print_written, progress_line


@click.command("compile")
@click.argument("file")
@click.option("-o", "--output", metavar="PATH", help="NAME.c, NAME.py, NAME.kc or DIR/.")
@json_option
@click.option(
    "--dump-ir",
    metavar="[PASS|all]",
    is_flag=False,
    flag_value="all",
    help="Print the graph after a pass.",
)
@click.option("--format", type=click.Choice(["text", "json", "dot"]), help="Of --dump-ir.")
@click.option("--report", metavar="FILE", help="Write a self-contained HTML report.")
@compile_options
def compile_command(
    file: str,
    output: str | None,
    as_json: bool,
    dump_ir: str | None,
    format: Literal["text", "json", "dot"] | None,
    report: str | None,
    **options: Any,
) -> None:
    """Compile FILE, or print its plan. The word `compile` may be left out."""
    from kestrelc.cli.summaries import plan_text

    _check_usage(file, as_json, dump_ir, format, report)
    engine = _check_destinations(output, report, [file, options["calibrate"]])
    with progress_line(f"compiling {file}") as progress:
        program = open_program(file, options, progress, engine)
        dump = dump_ir and program.dump_ir(dump_ir, format or ("json" if as_json else "text"))
        written = program.save(output, report=report)
    if dump:
        click.echo(dump)
    elif as_json:
        print_json(program.plan)
    elif written:
        print_written(written)
    else:
        click.echo(plan_text(file, program.plan))


def _check_usage(
    file: str, as_json: bool, dump_ir: str | None, format: str | None, report: str | None
) -> None:
    if format and not dump_ir:
        raise click.UsageError("--format applies to --dump-ir")
    if as_json and format not in (None, "json"):
        raise click.UsageError(f"--json contradicts --format {format}")
    if (dump_ir or report) and not is_source(file):
        raise click.UsageError(f"--dump-ir and --report need the source, and {file} is compiled")
    if dump_ir not in (None, "all"):
        from kestrelc.pipeline import PASSES

        if dump_ir not in (names := [*PASSES, "all"]):
            raise click.UsageError(f"no pass is called {dump_ir!r}: choose from {', '.join(names)}")


def _check_destinations(
    output: str | None, report: str | None, inputs: list[str | None]
) -> str | None:
    """Returns the engine that the output is tied to."""
    from kestrelc.program.destinations import Destination
    from kestrelc.program.outputs import check_files, paths_among

    check_files(paths_among(report), paths_among(*inputs))
    if output is None:
        return None
    try:
        destination = Destination.named(output)
    except kestrelc.KestrelError as error:
        raise click.UsageError(str(error)) from None
    destination.check(paths_among(*inputs))
    return destination.engine


@click.command("import")
@click.argument("model")
@click.option("--layer", type=int, required=True, help="Which layer, counting from 0.")
@click.option("--tokens", type=click.IntRange(min=1), required=True, help="The sequence length.")
@click.option("--text", metavar="FILE", required=True, help="Text to make samples from.")
@click.option("-o", "--output", metavar="DIR", required=True, help="The folder to write.")
@click.option("--padded", is_flag=True, help="Add the public mask `keep`, for shorter texts.")
def import_command(
    model: str, layer: int, tokens: int, text: str, output: str, padded: bool
) -> None:
    """Turn a Hugging Face attention layer into source and samples.

    MODEL is a name on the hub, or a local folder.
    """
    from kestrelc.program.outputs import check_folder

    check_folder(Path(output))
    with progress_line(f"importing {model}") as progress:
        made = kestrelc.import_layer(
            model, layer, tokens, Path(text), Path(output), padded=padded, progress=progress
        )
    print_written(
        [
            f"{made.source} (within {made.max_abs_error:.1e} of the model)",
            made.weights,
            f"{made.calibration} ({made.calibration_samples} samples)",
            f"{made.held_out} ({made.held_out_samples} samples)",
        ]
    )

"""Options that several commands share, and the program that they describe."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import kestrelc
from kestrelc.cli.terminal import warn, warn_if_insecure

if TYPE_CHECKING:
    from kestrelc.runtime.parties.session import Progress

Command = Callable[..., None]
REAL_ENGINES = ("vector", "openfhe", "seal")

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")

# An option that is not given is None, so that its default lives in `Options` alone.
_COMPILE_OPTIONS = (
    click.option("--calibrate", metavar="FILE", help="Sample inputs, with a leading sample axis."),
    click.option(
        "--target",
        type=click.Choice(REAL_ENGINES),
        help="The engine to plan for. [default: vector]",
    ),
    click.option(
        "--tolerance",
        type=float,
        help="Largest error of any output, over its `within`. [default: 0.001]",
    ),
    click.option("--margin", type=float, help="Widen calibrated intervals. [default: 0.15]"),
    click.option("--exp-degree", type=int, help="Degree of exp's polynomial, before squaring."),
    click.option("--recip-degree", type=int, help="Divide by one polynomial of this degree."),
    click.option("--max-levels", type=int, help="Limit the modulus chain, and bootstrap."),
    click.option("--max-memory", metavar="SIZE", help="The server's memory. [default: 16G]"),
    click.option("--max-upload", type=int, help="Most ciphertexts in a request."),
    click.option("--no-guard", is_flag=True, help="Check no ranges, and give up the guarantee."),
    click.option("--insecure", is_flag=True, help="Allow small rings, for experiments."),
)


def compile_options(command: Command) -> Command:
    for option in reversed(_COMPILE_OPTIONS):
        command = option(command)
    return command


def is_source(file: str) -> bool:
    return Path(file).suffix not in (".kc", ".c")


def open_program(
    file: str, options: dict[str, Any], progress: "Progress", engine: str | None = None
) -> "kestrelc.Program":
    """Compiles a source, for `engine` if that is to run it, or loads what was compiled earlier."""
    given = {name: x for name, x in options.items() if x is not None and x is not False}
    if is_source(file):
        if engine in REAL_ENGINES and given.setdefault("target", engine) != engine:
            raise click.UsageError(
                f"this needs a plan for {engine}, and not --target {given['target']}"
            )
        program = _compile(file, given, progress)
        for warning in program.executable.plan["warnings"]:
            warn(warning)
    elif given:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in given)
        raise click.UsageError(f"{file} is already compiled, so {flags} cannot apply")
    else:
        program = _load(file, progress)
    warn_if_insecure(program.executable.client.parameters.security_bits)
    return program


def _load(file: str, progress: "Progress") -> "kestrelc.Program":
    from kestrelc.cli.summaries import plan_text
    from kestrelc.runtime.formats.consistency import rehearsing

    program = kestrelc.load(file, progress=progress)
    # A stored plan has no schema, and this reads every figure that a command will.
    with rehearsing(file):
        plan_text(file, program.plan)
    return program


def _compile(file: str, given: dict[str, Any], progress: "Progress") -> "kestrelc.Program":
    from kestrelc.program.loading import make_options

    calibrate = given.pop("calibrate", None)
    given["guard"] = not given.pop("no_guard", False)
    try:
        make_options(**given)
    except kestrelc.CompileError as error:
        raise click.UsageError(str(error)) from None
    return kestrelc.compile(file, calibrate, progress=progress, **given)

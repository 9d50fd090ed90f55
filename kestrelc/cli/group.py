"""Chooses the command. A command line that names none is a compilation."""

import os.path

import click

from kestrelc.cli import compiling, deploying, running
from kestrelc.version import __version__


class _CompilingByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args:
            click.echo(ctx.get_help(), err=True)
            ctx.exit(click.UsageError.exit_code)
        first = args[0]
        if first.startswith("-"):
            compiles = first not in ("--version", *ctx.help_option_names)
        else:
            # A bare word is more likely a misspelt command than a source file.
            compiles = first not in self.commands and ("." in first or os.path.lexists(first))
        return super().parse_args(ctx, ["compile", *args] if compiles else args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_options(ctx, formatter)
        records = (option.get_help_record(ctx) for option in self.commands["compile"].params)
        with formatter.section("Options for compiling"):
            formatter.write_dl([record for record in records if record and record[0][0] == "-"])


def _show_version(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    from importlib.metadata import version

    from kestrelc.runtime.engines import GET_OPENFHE, openfhe_loads

    openfhe = f"openfhe (OpenFHE {version('openfhe')})" if openfhe_loads() else GET_OPENFHE
    click.echo(f"kestrelc {__version__}\nengine: vector (on numba {version('numba')})")
    click.echo(f"also: seal (Microsoft SEAL, in tenseal {version('tenseal')}); {openfhe}")
    ctx.exit()


@click.group(
    cls=_CompilingByDefault,
    commands=[
        compiling.compile_command,
        running.run,
        running.check,
        compiling.import_command,
        deploying.keygen,
        deploying.encrypt,
        deploying.eval_command,
        deploying.decrypt,
        running.tune,
    ],
    subcommand_metavar="FILE | COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done; 1 bad source or file, or a target missed; 2 wrong usage;"
    " 3 an input left the calibrated range.",
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version, and the engine that will be used.",
)
def kestrelc_command() -> None:
    """Compile softmax attention to CKKS homomorphic encryption.

    \b
    kestrelc attn.kdsl               print the plan
    kestrelc attn.kdsl -o attn.c     write C; or attn.py, attn.kc, or server/
    kestrelc run attn.kdsl           run it under encryption, and measure the error
    """

"""The `kestrelc` command. Its modules import the compiler late, so that --help is instant."""

import io
import os
import signal
import sys
from collections.abc import Sequence

import click

from kestrelc.cli.group import kestrelc_command
from kestrelc.errors import KestrelError, OutOfRangeError

FAILED, REFUSED = 1, 3
# As a shell reports death by SIGINT and by SIGPIPE.
INTERRUPTED, PIPE_CLOSED = 128 + signal.SIGINT, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names and paths may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        words = list(sys.argv[1:] if arguments is None else arguments)
        with kestrelc_command.make_context("kestrelc", words) as context:
            kestrelc_command.invoke(context)
    except click.exceptions.Exit as finished:
        return finished.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except OutOfRangeError as error:
        return _stop(f"refused: {error}", REFUSED)
    except KestrelError as error:
        return _stop(f"error: {error}", FAILED)
    except KeyboardInterrupt:
        return _stop("interrupted", INTERRUPTED)
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except MemoryError:
        return _stop("error: out of memory\nhint: compile with a smaller --max-memory", FAILED)
    except OSError as error:
        return _stop(f"error: {error}", FAILED)
    except Exception as error:
        if os.environ.get("KESTRELC_TRACEBACK"):
            raise
        hint = "this is a bug in kestrelc; set KESTRELC_TRACEBACK=1 to see where"
        return _stop(f"internal error: {type(error).__name__}: {error}\nhint: {hint}", FAILED)
    return 0


def _stop(message: str, status: int) -> int:
    click.echo(f"kestrelc: {message}", err=True)
    return status

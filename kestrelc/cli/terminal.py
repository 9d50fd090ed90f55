"""What the commands say while they work. Only results go to standard output."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click


@contextmanager
def progress_line(message: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, which vanishes when the work ends. Elsewhere, nothing."""
    if not sys.stderr.isatty():
        yield lambda message: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(message), refresh_per_second=4) as status:
        yield lambda message: status.update(Text(message))


def warn(message: str) -> None:
    # Not click.echo, which would write past the spinner's hold on the stream.
    print(f"kestrelc: warning: {message}", file=sys.stderr)


def warn_if_insecure(security_bits: int) -> None:
    from kestrelc.runtime.files.results import INSECURE

    if not security_bits:
        warn(INSECURE)


def print_json(fields: dict[str, Any]) -> None:
    """msgspec writes null for an infinity, where the json module would write what is not JSON."""
    import msgspec

    encoded = msgspec.json.encode(fields, enc_hook=lambda number: number.item())
    click.echo(msgspec.json.format(encoded, indent=2))


def print_written(paths: Iterable[Path | str]) -> None:
    for path in paths:
        click.echo(f"wrote {path}")

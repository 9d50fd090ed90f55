"""The commands of a client and a server that are apart: keygen, encrypt, eval and decrypt."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

import kestrelc
from kestrelc.cli.options import REAL_ENGINES
from kestrelc.cli.terminal import print_written, progress_line, warn_if_insecure

if TYPE_CHECKING:
    from concurrent.futures import Executor

_client_argument = click.argument("client", metavar="NAME.client.json")
_secret_key_option = click.option("--key", metavar="FILE", required=True, help="secret.key.")
_insecure_option = click.option(
    "--insecure", is_flag=True, help="Accept parameters with less than 128 bits of security."
)


def _announce(written: list[Path], key: Path | str) -> None:
    from kestrelc.runtime.files.stored import Stored

    warn_if_insecure(Stored.of(key, "the key").label().security_bits)
    print_written(written)


@click.command()
@_client_argument
@click.option("-o", "--output", metavar="DIR", required=True, help="The folder for the keys.")
@click.option("--engine", type=click.Choice(REAL_ENGINES), help="By default, the program's target.")
@_insecure_option
def keygen(client: str, output: str, engine: str | None, insecure: bool) -> None:
    """Make secret.key for the client, and eval.keys for the server."""
    with progress_line("making keys"):
        keys = kestrelc.keygen(client, output, engine, insecure=insecure)
    _announce(list(keys), keys.secret)


@click.command()
@_client_argument
@_secret_key_option
@click.option("--input", "inputs", metavar="FILE", required=True, help="The input arrays.")
@click.option("-o", "--output", metavar="FILE", required=True, help="The request to write.")
@click.option(
    "--public",
    metavar="NAME",
    multiple=True,
    help="An input that the server may read. Repeat for each.",
)
@_insecure_option
def encrypt(
    client: str, key: str, inputs: str, output: str, public: tuple[str, ...], insecure: bool
) -> None:
    """Encrypt one input as a request."""
    with progress_line("encrypting"):
        kestrelc.encrypt(client, key, inputs, output, public=public, insecure=insecure)
    _announce([Path(output)], key)


@click.command("eval")
@click.argument("program", metavar="NAME.kc")
@click.argument("requests", metavar="REQUEST...", nargs=-1, required=True)
@click.option("--key", metavar="FILE", required=True, help="eval.keys.")
@click.option("-o", "--output", metavar="PATH", required=True, help="The reply, or a folder.")
@click.option("--jobs", type=click.IntRange(min=1), help="Processes, each with its own keys.")
@click.option("--scheduler", metavar="ADDRESS", help="Evaluate on this Dask cluster.")
def eval_command(
    program: str,
    requests: tuple[str, ...],
    key: str,
    output: str,
    jobs: int | None,
    scheduler: str | None,
) -> None:
    """Answer requests, without the secret key.

    With several requests, the output is a folder, where each reply has its request's name.
    """
    if jobs and scheduler:
        raise click.UsageError("give --jobs or --scheduler, not both")
    on_main_thread = threading.current_thread() is threading.main_thread()
    ending = _unwinding_at_sigterm() if scheduler and on_main_thread else nullcontext()
    with ending, progress_line("evaluating") as progress, _processes(jobs or 1) as pool:
        replies = kestrelc.evaluate(
            program, key, requests, output, executor=pool, scheduler=scheduler, progress=progress
        )
    _announce(replies, key)


@contextmanager
def _unwinding_at_sigterm() -> Iterator[None]:
    """So that the keys have left the cluster by the time that the command has ended."""
    usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


@contextmanager
def _processes(count: int) -> Iterator["Executor | None"]:
    from concurrent.futures import InvalidStateError, ProcessPoolExecutor
    from multiprocessing import get_context

    if count == 1:
        yield None
        return
    report = threading.excepthook
    # Ctrl-C both kills the workers and cancels their requests. On older Pythons, the pool's own
    # thread then prints a traceback.
    threading.excepthook = lambda failure: failure.exc_type is InvalidStateError or report(failure)
    try:
        with ProcessPoolExecutor(count, get_context("spawn"), _end_with_parent) as pool:
            yield pool
    finally:
        threading.excepthook = report


def _end_with_parent() -> None:
    """Left alone, a worker prints a traceback at Ctrl-C, and outlives a parent that is killed."""
    from multiprocessing import parent_process

    def watch() -> None:
        parent = parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


@click.command()
@_client_argument
@click.argument("reply")
@_secret_key_option
@click.option("-o", "--output", metavar="FILE", required=True, help="A .npz for the outputs.")
@_insecure_option
def decrypt(client: str, reply: str, key: str, output: str, insecure: bool) -> None:
    """Decrypt a reply, or refuse it if its input was out of range."""
    with progress_line("decrypting"):
        kestrelc.decrypt(client, key, reply, output, insecure=insecure)
    _announce([Path(output)], key)

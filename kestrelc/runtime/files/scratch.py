"""Lends a file name to an engine, which streams keys only to and from named files."""

import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from kestrelc.runtime.files.atomic import file_errors
from kestrelc.runtime.files.container import Blob


@contextmanager
def _scratch_file() -> Iterator[tuple[IO[bytes], str]]:
    with file_errors("use a temporary file in", tempfile.gettempdir()):
        if sys.platform != "win32":
            # It is in no folder, so not even SIGKILL leaves a key behind.
            descriptors = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
            with tempfile.TemporaryFile() as stream:
                yield stream, f"{descriptors}/{stream.fileno()}"
        else:
            with tempfile.TemporaryDirectory() as folder, Path(folder, "key").open("w+b") as stream:
                yield stream, stream.name


@contextmanager
def secret_file() -> Iterator[tuple[IO[bytes], str]]:
    """On Linux it never reaches a disk."""
    if sys.platform == "linux":
        with os.fdopen(os.memfd_create("kestrelc"), "w+b") as stream:
            yield stream, f"/proc/self/fd/{stream.fileno()}"
    else:
        with _scratch_file() as lent:
            yield lent


def saved_by_name(save: Callable[[str], object]) -> Iterator[Blob]:
    with _scratch_file() as (stream, name):
        save(name)
        yield Blob(stream, 0, stream.seek(0, io.SEEK_END))


@contextmanager
def named_copy(blob: Blob) -> Iterator[str]:
    with _scratch_file() as (stream, name):
        stream.writelines(blob.chunks())
        # On macOS the name shares this position.
        stream.seek(0)
        yield name

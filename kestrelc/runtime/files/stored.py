"""A container that is on disk or in memory, and the checks that two of them belong together."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from kestrelc.errors import KestrelError
from kestrelc.runtime.files.atomic import file_errors
from kestrelc.runtime.files.container import Blob, Container, Kind, Label

PathLike = str | os.PathLike[str]
Content = bytes | bytearray | memoryview
_LONGEST_PATH = 4096


def wrong_type(value: object, what: str, expected: str, hint: str = "") -> KestrelError:
    """It never shows the value, which may be huge or secret."""
    found = "None" if value is None else f"of type {type(value).__name__}"
    return KestrelError(f"{what} must be {expected}, but it is {found}", hint=hint)


def path_of(value: object, what: str, expected: str = "a path") -> Path:
    name = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(name, str):
        raise wrong_type(name, what, expected)
    if "\0" in name or len(name) > _LONGEST_PATH:
        flaw = "holds a null byte" if "\0" in name else f"has {len(name):,} characters"
        raise KestrelError(f"{what} must be {expected}, but it is text that {flaw}")
    return Path(name)


@dataclass(frozen=True)
class Stored:
    content: Path | bytes = field(repr=False)
    # What messages call it.
    origin: str

    @staticmethod
    def of(source: "PathLike | Content | Stored", unnamed: str) -> "Stored":
        if isinstance(source, Stored):
            return source
        if isinstance(source, Content):
            # A copy, if the caller could change it after its checksum has been read.
            return Stored(bytes(source), unnamed)
        return Stored(path_of(source, unnamed, "a path or bytes").absolute(), os.fspath(source))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if isinstance(self.content, bytes):
            yield io.BytesIO(self.content)
            return
        if "\0" in str(self.content):
            raise KestrelError(f"cannot read {self.origin!r}: no file's name holds a null byte")
        with file_errors("read", self.origin):
            # Opening a pipe would wait for ever.
            if self.content.exists() and not self.content.is_file():
                raise KestrelError(f"cannot read {self.origin}: it is not a file")
            with self.content.open("rb") as stream:
                yield stream

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def label(self, expected: Kind | None = None) -> Label:
        with self.open() as stream:
            return Container(stream, self.origin, expected).label


@dataclass(frozen=True)
class Pairing:
    """A program and one of its key sets. Every key and ciphertext must name both."""

    program_origin: str
    key_origin: str
    key: Label

    @staticmethod
    def of(program_id: str, program_origin: str, key: Stored, kind: Kind) -> "Pairing":
        label = key.label(kind)
        _check_program(key.origin, label.program_id, program_origin, program_id)
        return Pairing(program_origin, key.origin, label)

    def check(self, stored: Stored, kind: Kind) -> None:
        """Reads only the header."""
        self._check_label(stored.origin, stored.label(kind))

    @contextmanager
    def blobs(self, stored: Stored, kind: Kind, count: int) -> Iterator[list[Blob]]:
        with stored.open() as stream:
            container = Container(stream, stored.origin, kind)
            self._check_label(stored.origin, container.label)
            yield container.blobs(count)

    def _check_label(self, origin: str, label: Label) -> None:
        _check_program(origin, label.program_id, self.program_origin, self.key.program_id)
        if (label.engine, label.key_set) != (self.key.engine, self.key.key_set):
            raise KestrelError(
                f"{origin} was made with another key set ({label.key_set[:8]} on {label.engine})"
                f" than {self.key_origin} ({self.key.key_set[:8]} on {self.key.engine})",
                hint="use the secret.key and eval.keys that one run of keygen wrote together",
            )


def _check_program(origin: str, found: str, program_origin: str, expected: str) -> None:
    if found != expected:
        raise KestrelError(
            f"{origin} was made for another program ({found[:8]})"
            f" than {program_origin} ({expected[:8]})",
            hint="if the program was compiled again, a client file is stale:"
            " take the new one, make new keys, and encrypt again",
        )

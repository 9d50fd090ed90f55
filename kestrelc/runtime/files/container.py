"""The binary file that holds a program, a key or ciphertexts. docs/formats.md describes it."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import IO

from kestrelc.errors import KestrelError

MAGIC = b"KESTRELC"
VERSION = 3
ENGINE_CODES = ("", "openfhe", "seal", "vector")
# Their keys and ciphertexts have not changed since version 1, so older servers still read them.
_FIRST_ENGINES = ("openfhe", "seal")

_FIELDS = struct.Struct("<8sIIII64s32sQII")
_VERSION_FIELD = slice(8, 12)
_CRC_BYTES = 4
_LENGTH_BYTES = 8
HEADER_BYTES = _FIELDS.size + _CRC_BYTES
_CHUNK_BYTES = 1 << 20


class Kind(IntEnum):
    PROGRAM = 1
    SECRET_KEY = 2
    EVALUATION_KEYS = 3
    REQUEST = 4
    REPLY = 5

    @property
    def noun(self) -> str:
        nouns = ("a compiled program", "a secret key", "evaluation keys", "a request", "a reply")
        return nouns[self - 1]


@dataclass(frozen=True)
class Label:
    """What a file is, and what it belongs to."""

    kind: Kind
    program_id: str
    security_bits: int
    engine: str = ""
    key_set: str = ""


@dataclass(frozen=True)
class Blob:
    """A stretch of a stream, which need never be in memory whole."""

    stream: IO[bytes]
    start: int
    size: int

    @staticmethod
    def of(content: bytes) -> "Blob":
        return Blob(io.BytesIO(content), 0, len(content))

    def read(self) -> bytes:
        self.stream.seek(self.start)
        return self.stream.read(self.size)

    def chunks(self) -> Iterator[bytes]:
        for done in range(0, self.size, _CHUNK_BYTES):
            yield Blob(self.stream, self.start + done, min(_CHUNK_BYTES, self.size - done)).read()


def write_container(stream: IO[bytes], label: Label, blobs: Iterable[Blob]) -> None:
    """Each blob is copied before the next is asked for."""
    stream.write(bytes(HEADER_BYTES))
    checksum = count = 0
    for blob in blobs:
        length = blob.size.to_bytes(_LENGTH_BYTES, "little")
        stream.write(length)
        checksum = zlib.crc32(length, checksum)
        for chunk in blob.chunks():
            stream.write(chunk)
            checksum = zlib.crc32(chunk, checksum)
        count += 1
    fields = _FIELDS.pack(
        MAGIC,
        1 if label.engine in _FIRST_ENGINES else VERSION,
        label.kind,
        ENGINE_CODES.index(label.engine),
        label.security_bits,
        label.program_id.encode(),
        label.key_set.encode(),
        stream.tell() - HEADER_BYTES,
        count,
        checksum,
    )
    stream.seek(0)
    stream.write(fields + _checksum(fields))


def container_bytes(label: Label, blobs: Iterable[Blob]) -> bytes:
    stream = io.BytesIO()
    write_container(stream, label, blobs)
    return stream.getvalue()


def _checksum(fields: bytes) -> bytes:
    return zlib.crc32(fields).to_bytes(_CRC_BYTES, "little")


def damaged(origin: str, how: str) -> KestrelError:
    return KestrelError(f"{origin} is damaged: {how}", hint="copy it again, or make it again")


def check_version(origin: str, version: int, intact: bool) -> None:
    if version > VERSION:
        raise KestrelError(
            f"{origin} has the newer format version {version}, and this kestrelc reads up to"
            f" version {VERSION}" + ("" if intact else "; it may also be damaged"),
            hint="upgrade kestrelc",
        )


class Container:
    """Reads the header at once, and the rest when the blobs are asked for."""

    def __init__(self, stream: IO[bytes], origin: str, expected: Kind | None = None) -> None:
        self._stream, self.origin = stream, origin
        fields = self._header(expected.noun if expected else "a kestrelc file")
        kind, engine, security, program_id, key_set, *body = _FIELDS.unpack(fields)[2:]
        self._size, self._count, self._checksum = body
        try:
            program_id, key_set = (name.rstrip(b"\0").decode() for name in (program_id, key_set))
            self.label = Label(Kind(kind), program_id, security, ENGINE_CODES[engine], key_set)
        except (ValueError, IndexError):
            raise damaged(origin, "its header names an unknown kind of file or engine") from None
        if expected and kind != expected:
            raise KestrelError(f"{origin} holds {self.label.kind.noun}, not {expected.noun}")
        found, whole = stream.seek(0, io.SEEK_END), HEADER_BYTES + self._size
        if found < whole:
            raise self._truncated(f"{found:,} of its {whole:,} bytes")
        if found > whole:
            raise damaged(origin, f"{found - whole:,} bytes follow its end")

    def _header(self, noun: str) -> bytes:
        header = self._stream.read(HEADER_BYTES)
        fields, stated = header[: _FIELDS.size], header[_FIELDS.size :]
        # A header whose checksum is right but for its first bytes is ours, and damaged.
        if not MAGIC.startswith(header[: len(MAGIC)]) and stated != _checksum(
            MAGIC + fields[len(MAGIC) :]
        ):
            raise KestrelError(f"{self.origin} is not {noun}: it does not begin with KESTRELC")
        intact = stated == _checksum(fields)
        check_version(self.origin, int.from_bytes(header[_VERSION_FIELD], "little"), intact)
        if len(header) < HEADER_BYTES:
            raise self._truncated(f"only {len(header)} bytes")
        if not intact:
            raise damaged(self.origin, "its header's checksum does not match")
        return fields

    def _truncated(self, amount: str) -> KestrelError:
        return KestrelError(f"{self.origin} is truncated: it has {amount}", hint="copy it again")

    def blobs(self, expected: int | None = None) -> list[Blob]:
        """Checks every byte first: the engines load a flipped bit without complaint."""
        checksum = 0
        for chunk in Blob(self._stream, HEADER_BYTES, self._size).chunks():
            checksum = zlib.crc32(chunk, checksum)
        if checksum != self._checksum:
            raise damaged(self.origin, "its checksum does not match")
        blobs: list[Blob] = []
        position, end = HEADER_BYTES, HEADER_BYTES + self._size
        while position < end:
            size = int.from_bytes(Blob(self._stream, position, _LENGTH_BYTES).read(), "little")
            blobs.append(Blob(self._stream, position + _LENGTH_BYTES, size))
            position += _LENGTH_BYTES + size
        if position != end or len(blobs) != self._count or expected not in (None, len(blobs)):
            raise damaged(self.origin, "it does not hold the parts that it should")
        return blobs

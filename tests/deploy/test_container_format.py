"""The container is what docs/formats.md says, and no damage to one goes unnoticed."""

import io
import struct
import tracemalloc
import zlib

import pytest

from kestrelc.errors import KestrelError
from kestrelc.runtime.files.container import (
    Blob,
    Container,
    Kind,
    Label,
    container_bytes,
    write_container,
)

LABEL = Label(Kind.REQUEST, "ab" * 32, 128, "openfhe", "cd" * 16)
CONTENTS = [b"first", b"", b"third blob"]
DATA = container_bytes(LABEL, map(Blob.of, CONTENTS))


def read(data, kind=Kind.REQUEST):
    container = Container(io.BytesIO(data), "f.ct", kind)
    return container.label, [blob.read() for blob in container.blobs()]


def as_documented(body, count, version=1, kind=4):
    fields = b"KESTRELC" + struct.pack("<IIII", version, kind, 1, 128) + b"ab" * 32 + b"cd" * 16
    fields += struct.pack("<QII", len(body), count, zlib.crc32(body))
    return fields + struct.pack("<I", zlib.crc32(fields)) + body


def test_the_bytes_are_as_documented():
    body = b"".join(struct.pack("<Q", len(content)) + content for content in CONTENTS)
    assert as_documented(body, 3) == DATA
    assert read(DATA) == (LABEL, CONTENTS)


def test_every_flipped_bit_is_called_damage():
    for bit in range(8 * len(DATA)):
        flipped = bytearray(DATA)
        flipped[bit // 8] ^= 1 << bit % 8
        with pytest.raises(KestrelError, match="damaged"):
            read(bytes(flipped))


def test_every_truncation_is_called_one():
    for length in range(len(DATA)):
        with pytest.raises(KestrelError, match=r"f\.ct is truncated"):
            read(DATA[:length])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DATA + b"x", "1 bytes follow its end"),
        (b"PK\3\4" * 100, "is not a request"),
        (as_documented(b"", 0, version=4), "newer format version 4, .* version 3\n"),
        (as_documented(b"", 0, kind=5), "holds a reply, not a request"),
        (as_documented(b"", 0, kind=9), "unknown kind"),
        (as_documented(b"", 2**32 - 1), "parts"),
        (as_documented(struct.pack("<Q", 2**63), 1), "parts"),
        (as_documented(b"\0\0\0", 1), "parts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_faults_are_named(data, message):
    with pytest.raises(KestrelError, match=message):
        read(data)


def test_a_large_blob_is_never_held_whole(tmp_path):
    size = 32 << 20
    with (tmp_path / "keys").open("w+b") as keys, (tmp_path / "file").open("w+b") as file:
        keys.truncate(size)
        tracemalloc.start()
        write_container(file, LABEL, [Blob(keys, 0, size)])
        file.seek(0)
        (blob,) = Container(file, "file").blobs()
        assert sum(map(len, blob.chunks())) == size
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < size / 8

"""Requests and replies, between an engine's objects and their containers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from kestrelc.ir.spec import ClientSpec
from kestrelc.ir.tensor import Array
from kestrelc.runtime.engines.protocol import Ciphertext
from kestrelc.runtime.files.container import Blob, Kind, container_bytes, damaged
from kestrelc.runtime.files.stored import Pairing, Stored
from kestrelc.runtime.formats.codecs import Codec
from kestrelc.runtime.parties.client import Request
from kestrelc.runtime.parties.failures import engine_errors

_SLOT = np.dtype("<c16")


class Messages:
    """Those of one program and one key set."""

    def __init__(self, spec: ClientSpec, codec: Codec, pairing: Pairing) -> None:
        self._spec, self._codec, self._pairing = spec, codec, pairing

    def request_bytes(self, request: Request) -> bytes:
        return self._bytes(Kind.REQUEST, request.ciphertexts, request.public_vectors)

    def reply_bytes(self, reply: Sequence[Ciphertext]) -> bytes:
        return self._bytes(Kind.REPLY, reply, ())

    def read_request(self, stored: Stored) -> Request:
        spec = self._spec
        return Request(
            *self._read(stored, Kind.REQUEST, len(spec.uploads), len(spec.public_vectors))
        )

    def read_reply(self, stored: Stored) -> list[Ciphertext]:
        return self._read(stored, Kind.REPLY, len(self._spec.reply_levels), 0)[0]

    def _bytes(
        self, kind: Kind, ciphertexts: Sequence[Ciphertext], vectors: Sequence[Array]
    ) -> bytes:
        blobs = chain(
            chain.from_iterable(map(self._codec.save_ciphertext, ciphertexts)),
            (Blob.of(vector.astype(_SLOT).tobytes()) for vector in vectors),
        )
        with engine_errors(f"write {kind.noun}"):
            return container_bytes(replace(self._pairing.key, kind=kind), blobs)

    def _read(
        self, stored: Stored, kind: Kind, ciphertexts: int, vectors: int
    ) -> tuple[list[Ciphertext], list[Array]]:
        with (
            self._pairing.blobs(stored, kind, ciphertexts + vectors) as blobs,
            engine_errors(f"load {stored.origin}"),
        ):
            return (
                [*map(self._codec.load_ciphertext, blobs[:ciphertexts])],
                [self._vector(blob, stored.origin) for blob in blobs[ciphertexts:]],
            )

    def _vector(self, blob: Blob, origin: str) -> Array:
        if blob.size != self._spec.parameters.slots * _SLOT.itemsize:
            raise damaged(origin, "a public vector has the wrong length")
        vector = np.frombuffer(blob.read(), _SLOT)
        if not np.isfinite(vector).all():
            raise damaged(origin, "a public vector holds a number that is not finite")
        return vector

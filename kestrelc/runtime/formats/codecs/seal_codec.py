"""SEAL's own serialisation."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from kestrelc.runtime.engines.protocol import Ciphertext
from kestrelc.runtime.engines.seal_engine import SEAL
from kestrelc.runtime.files.container import Blob
from kestrelc.runtime.files.scratch import named_copy, saved_by_name

# Where the header of every object of SEAL's has its major and minor version.
_RELEASE_BYTES = slice(3, 5)


class SEALCodec:
    key_blobs = 2

    def __init__(self, engine: SEAL) -> None:
        self._engine = engine

    def _load(self, target: Any, blob: Blob) -> None:
        with named_copy(blob) as name:
            try:
                target.load(self._engine.context, name)
            except RuntimeError:
                self._check_release(blob)
                raise

    def _check_release(self, blob: Blob) -> None:
        """SEAL refuses the files of its other minor releases, without saying which."""
        header = self._engine.seal.Serialization.SEALHeader()
        ours = f"{header.version_major}.{header.version_minor}"
        theirs = ".".join(map(str, replace(blob, size=_RELEASE_BYTES.stop).read()[_RELEASE_BYTES]))
        if theirs != ours:
            raise ValueError(
                f"it was written by SEAL {theirs}, and this is SEAL {ours};"
                " the client and the server need the same version of tenseal"
            )

    def name_key_set(self) -> str:
        return secrets.token_hex(16)

    def save_secret_key(self) -> Iterator[Blob]:
        return saved_by_name(self._engine.secret_key.save)

    def load_secret_key(self, blob: Blob) -> None:
        self._load(self._engine.secret_key, blob)

    def save_evaluation_keys(self) -> Iterator[Blob]:
        yield from saved_by_name(self._engine.relin_keys.save)
        yield from saved_by_name(self._engine.galois_keys.save)

    def load_evaluation_keys(self, key_set: str, blobs: Sequence[Blob]) -> None:
        self._load(self._engine.relin_keys, blobs[0])
        self._load(self._engine.galois_keys, blobs[1])

    def save_ciphertext(self, x: Ciphertext) -> Iterator[Blob]:
        return saved_by_name(x.save)

    def load_ciphertext(self, blob: Blob) -> Ciphertext:
        x = self._engine.seal.Ciphertext()
        self._load(x, blob)
        return x

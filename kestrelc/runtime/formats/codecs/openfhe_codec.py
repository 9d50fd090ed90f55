"""OpenFHE's binary serialisation."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from kestrelc.runtime.engines.openfhe_engine import OpenFHE
from kestrelc.runtime.engines.openfhe_process import OPENFHE_PROCESS
from kestrelc.runtime.engines.protocol import Ciphertext
from kestrelc.runtime.files.container import Blob
from kestrelc.runtime.files.scratch import named_copy, saved_by_name


class OpenFHECodec:
    """Evaluation keys live in global maps, under the tag that every ciphertext carries."""

    key_blobs = 2

    def __init__(self, engine: OpenFHE) -> None:
        self._engine, self._fhe, self._binary = engine, engine.fhe, engine.fhe.BINARY

    def name_key_set(self) -> str:
        return str(self._engine.secret_key.GetKeyTag())

    def save_secret_key(self) -> Iterator[Blob]:
        yield Blob.of(self._fhe.Serialize(self._engine.secret_key, self._binary))

    @OPENFHE_PROCESS.turn()
    def load_secret_key(self, blob: Blob) -> None:
        self._engine.secret_key = self._fhe.DeserializePrivateKeyString(blob.read(), self._binary)

    def save_evaluation_keys(self) -> Iterator[Blob]:
        cc, tag = self._engine.cc, self.name_key_set()
        with OPENFHE_PROCESS.turn():
            rotates = bool(cc.GetExistingEvalAutomorphismKeyIndices(tag))

        @OPENFHE_PROCESS.turn()
        def save(serialize: Callable[..., object], name: str) -> None:
            serialize(name, self._binary, tag)

        yield from saved_by_name(partial(save, cc.SerializeEvalMultKey))
        if rotates:
            yield from saved_by_name(partial(save, cc.SerializeEvalAutomorphismKey))
        else:
            yield Blob.of(b"")

    @OPENFHE_PROCESS.turn()
    def load_evaluation_keys(self, key_set: str, blobs: Sequence[Blob]) -> None:
        cc, (relinearization, rotations) = self._engine.cc, blobs
        self._engine.claim_keys(key_set)
        # Loading a relinearisation key twice throws. It comes last, so it vouches for the others.
        if key_set in cc.GetAllEvalMultKeys():
            return
        if rotations.size:
            with named_copy(rotations) as name:
                cc.DeserializeEvalAutomorphismKey(name, self._binary)
        with named_copy(relinearization) as name:
            cc.DeserializeEvalMultKey(name, self._binary)

    def save_ciphertext(self, x: Ciphertext) -> Iterator[Blob]:
        yield Blob.of(self._fhe.Serialize(x, self._binary))

    @OPENFHE_PROCESS.turn()
    def load_ciphertext(self, blob: Blob) -> Ciphertext:
        # Most of the time would go on tables for a context that is then dropped for ours.
        self._fhe.DisablePrecomputeCRTTablesAfterDeserializaton()
        try:
            return self._fhe.DeserializeCiphertextString(blob.read(), self._binary)
        finally:
            self._fhe.EnablePrecomputeCRTTablesAfterDeserializaton()

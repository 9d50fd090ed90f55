"""Each engine's keys and ciphertexts, as the blobs of a container."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from kestrelc.errors import KestrelError
from kestrelc.runtime.engines.openfhe_engine import OpenFHE
from kestrelc.runtime.engines.protocol import Ciphertext, Engine
from kestrelc.runtime.engines.seal_engine import SEAL
from kestrelc.runtime.engines.vector_engine import VectorEngine
from kestrelc.runtime.files.container import Blob
from kestrelc.runtime.formats.codecs.openfhe_codec import OpenFHECodec
from kestrelc.runtime.formats.codecs.seal_codec import SEALCodec
from kestrelc.runtime.formats.codecs.vector_codec import VectorCodec


class Codec(Protocol):
    """A blob that is yielded can be read only until the next is asked for."""

    # How many blobs the evaluation keys take.
    key_blobs: int

    def name_key_set(self) -> str:
        """32 hexadecimal digits, for keys that have just been made."""

    def save_secret_key(self) -> Iterator[Blob]: ...

    def load_secret_key(self, blob: Blob) -> None: ...

    def save_evaluation_keys(self) -> Iterator[Blob]: ...

    def load_evaluation_keys(self, key_set: str, blobs: Sequence[Blob]) -> None: ...

    def save_ciphertext(self, x: Ciphertext) -> Iterator[Blob]: ...

    def load_ciphertext(self, blob: Blob) -> Ciphertext: ...


def codec_for(engine: Engine) -> Codec:
    if isinstance(engine, VectorEngine):
        return VectorCodec(engine)
    if isinstance(engine, OpenFHE):
        return OpenFHECodec(engine)
    if isinstance(engine, SEAL):
        return SEALCodec(engine)
    raise KestrelError(
        "the simulator encrypts nothing, so it makes no key or ciphertext files",
        hint="use a real engine, or try the program with run or check",
    )

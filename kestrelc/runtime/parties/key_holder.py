"""The party with the secret key: it makes keys, encrypts requests and opens replies."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from kestrelc.errors import KestrelError
from kestrelc.ir.spec import ClientSpec
from kestrelc.ir.tensor import Array
from kestrelc.runtime.engines import choose_engine, open_engine
from kestrelc.runtime.files.arrays import conform
from kestrelc.runtime.files.atomic import all_or_nothing
from kestrelc.runtime.files.container import Kind, Label, write_container
from kestrelc.runtime.files.stored import Pairing, Stored
from kestrelc.runtime.formats.codecs import codec_for
from kestrelc.runtime.formats.messages import Messages
from kestrelc.runtime.parties.client import input_shapes, make_request
from kestrelc.runtime.parties.consent import (
    check_disclosure,
    check_insecure_allowed,
    with_true_security,
)
from kestrelc.runtime.parties.failures import engine_errors, open_or_refuse


class KeyFiles(NamedTuple):
    secret: Path
    evaluation: Path


def write_keys(
    spec: ClientSpec, origin: str, directory: Path, engine_name: str | None, insecure: bool
) -> KeyFiles:
    files = KeyFiles(directory / "secret.key", directory / "eval.keys")
    if existing := [path for path in files if os.path.lexists(path)]:
        raise KestrelError(
            f"{existing[0]} exists, and keys are never overwritten",
            hint="choose another folder, or delete the old keys yourself",
        )
    engine_name = choose_engine(spec, engine_name)
    spec = with_true_security(spec, origin, engine_name, insecure)
    with engine_errors("make keys"), all_or_nothing() as drafts:
        engine = open_engine(spec, engine_name)
        codec = codec_for(engine)
        engine.generate_keys(spec.rotations, spec.conjugates)
        security = spec.parameters.security_bits
        label = Label(Kind.SECRET_KEY, spec.program_id, security, engine.name, codec.name_key_set())
        with drafts.open(files.secret, mode=0o600, overwrite=False) as stream:
            write_container(stream, label, codec.save_secret_key())
        with drafts.open(files.evaluation, overwrite=False) as stream:
            label = replace(label, kind=Kind.EVALUATION_KEYS)
            write_container(stream, label, codec.save_evaluation_keys())
    return files


class KeyHolder:
    def __init__(self, spec: ClientSpec, origin: str, secret_key: Stored, insecure: bool) -> None:
        pairing = Pairing.of(spec.program_id, origin, secret_key, Kind.SECRET_KEY)
        engine_name = choose_engine(spec, pairing.key.engine)
        spec = with_true_security(spec, origin, engine_name, insecure)
        if not pairing.key.security_bits:
            # Its evaluation keys may have given it away, whatever the file says now.
            reason = "it was made for weak parameters"
            check_insecure_allowed(secret_key.origin, reason, insecure)
        self.spec, self._origin = spec, origin
        with (
            pairing.blobs(secret_key, Kind.SECRET_KEY, 1) as blobs,
            engine_errors(f"load {secret_key.origin}"),
        ):
            self._engine = open_engine(spec, engine_name)
            codec = codec_for(self._engine)
            codec.load_secret_key(blobs[0])
        self._messages = Messages(spec, codec, pairing)

    def encrypt(self, arrays: Mapping[str, Any], public: Collection[str]) -> bytes:
        check_disclosure(self.spec, self._origin, public)
        sample = conform(arrays, input_shapes(self.spec))
        with engine_errors("encrypt the input"):
            return self._messages.request_bytes(make_request(self.spec, self._engine, sample))

    def decrypt(self, reply: Stored) -> dict[str, Array]:
        return open_or_refuse(self.spec, self._engine, self._messages.read_reply(reply))

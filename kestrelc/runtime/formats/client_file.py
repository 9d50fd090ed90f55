"""NAME.client.json: all that a client needs, and no weights."""

import hashlib
import json
import math
from typing import Any

import msgspec

from kestrelc.errors import KestrelError
from kestrelc.ir.spec import ClientSpec
from kestrelc.runtime.files.container import MAGIC, VERSION, check_version, damaged
from kestrelc.runtime.files.stored import Stored
from kestrelc.runtime.formats.consistency import check_client

FORMAT = "kestrelc client"
_OPENING = f'{{"format": "{FORMAT}"'.encode()


def client_file_bytes(spec: ClientSpec) -> bytes:
    fields = msgspec.to_builtins(spec, enc_hook=lambda number: number.item())
    heading = {"format": FORMAT, "version": VERSION, "security_bits": spec.parameters.security_bits}
    if not spec.parameters.security_bits:
        heading["warning"] = "compiled with --insecure"
    body = {"client": _spell_infinities(fields)}
    return f"{json.dumps(heading | {'checksum': _checksum(heading | body)} | body)}\n".encode()


def read_client_file(stored: Stored) -> ClientSpec:
    document = _document(stored)
    intact = document.pop("checksum", None) == _checksum(document)
    if isinstance(version := document.get("version"), int):
        check_version(stored.origin, version, intact)
    if not intact:
        raise damaged(stored.origin, "its checksum does not match")
    try:
        spec = msgspec.convert(document.get("client"), ClientSpec, strict=False)
    except msgspec.ValidationError as error:
        raise damaged(stored.origin, f"it does not describe a client ({error})") from None
    check_client(spec, stored.origin)
    return spec


def _document(stored: Stored) -> dict[str, Any]:
    foreign = KestrelError(
        f"{stored.origin} is not a client file",
        hint="use the NAME.client.json that compiling with -o NAME.kc writes",
    )
    with stored.open() as stream:
        if stream.read(len(MAGIC)) == MAGIC:
            raise foreign
    content = stored.read()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        ours = _OPENING.startswith(content[: len(_OPENING)]) or b'"program_id"' in content
        broken = KestrelError(f"{stored.origin} is truncated or damaged: it is not valid JSON")
        raise (broken if ours else foreign) from None
    if not isinstance(document, dict) or not (
        document.get("format") == FORMAT or {"client", "checksum"} <= document.keys()
    ):
        raise foreign
    return document


def _checksum(document: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(document, separators=(",", ":")).encode()).hexdigest()


def _spell_infinities(value: Any) -> Any:
    """JSON has no number for them. msgspec reads "inf" wherever it expects a float."""
    if isinstance(value, dict):
        return {key: _spell_infinities(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_spell_infinities, value)]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value

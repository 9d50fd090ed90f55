"""What a client's file may ask of a client only if the caller agrees. The file's labels count for
nothing here, since the server's owner wrote them.
"""

import shlex
from collections.abc import Collection
from dataclasses import replace

from kestrelc.errors import KestrelError
from kestrelc.ir.security import SECURITY_BITS, weakness
from kestrelc.ir.spec import ClientSpec
from kestrelc.runtime.parties.client import inputs_behind


def check_disclosure(spec: ClientSpec, origin: str, public: Collection[str]) -> None:
    behind = inputs_behind(spec)
    exposed = {name for vector in spec.public_vectors for name in behind[vector.step]}
    if names := sorted(exposed.difference(public)):
        # Escaped, because they go to a terminal.
        flags = " ".join(f"--public {shlex.quote(ascii(name)[1:-1])}" for name in names)
        raise KestrelError(
            f"{origin} asks for {', '.join(map(ascii, names))} to be sent unencrypted",
            hint=f"only if the server may read that, add {flags}"
            f" (in Python, public={sorted({*names, *public})!a})",
        )


def with_true_security(spec: ClientSpec, origin: str, engine: str, insecure: bool) -> ClientSpec:
    """`spec`, stating the security that it has on `engine`."""
    reason = weakness(spec, engine)
    if not reason and not spec.parameters.security_bits:
        reason = "it was compiled with --insecure"
    if reason:
        check_insecure_allowed(origin, reason, insecure)
    bits = 0 if reason else SECURITY_BITS
    return replace(spec, parameters=replace(spec.parameters, security_bits=bits))


def check_insecure_allowed(origin: str, reason: str, insecure: bool) -> None:
    if not insecure:
        raise KestrelError(
            f"{origin} does not give {SECURITY_BITS}-bit security: {reason}",
            hint="only if the server may read your inputs, add --insecure"
            " (in Python, insecure=True)",
        )

"""The comment that ends an emitted C file: the compiled program, or the name of its side file."""

import base64
import binascii
import hashlib
import os
import re
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from kestrelc.backend import rendering
from kestrelc.errors import KestrelError
from kestrelc.ir.executable import Executable
from kestrelc.runtime.files.results import INSECURE
from kestrelc.runtime.files.stored import Stored
from kestrelc.runtime.formats.program_file import executable_from_bytes, executable_to_bytes

# Users' text cannot imitate the second line, because in other comments a mark begins each line.
TRAILER = """
/* The constant vectors, and what `kestrelc run` needs to pack, guard and check. Do not edit.
kestrelc-data {place} sha256={digest}
{data}*/
"""
PATTERN = re.compile(rb"^kestrelc-data (?:here|file=(\S+)) sha256=(\w+)([^*]*)\*/", re.MULTILINE)
RECOMPILE = "write it again with kestrelc SOURCE -o NAME.c"


def trailer(executable: Executable, name: str) -> tuple[bytes, dict[str, bytes]]:
    """The comment for the C file called `name`, and any side file."""
    warning = "" if executable.client.parameters.security_bits else f" {INSECURE}"
    data = f"The data of a C file that kestrelc wrote.{warning}\n".encode()
    data += executable_to_bytes(executable)
    digest = hashlib.sha256(data).hexdigest()
    if len(data) <= rendering.MOST_EMBEDDED_BYTES:
        lines = rendering.base64_lines(data) + "\n"
        return TRAILER.format(place="here", digest=digest, data=lines).encode(), {}
    side_name = f"{name}.data"
    place = f"file={quote(os.fsencode(side_name))}"
    return TRAILER.format(place=place, digest=digest, data="").encode(), {side_name: data}


def read_trailer(path: Path) -> Executable:
    if not (found := PATTERN.search(Stored(path, str(path)).read())):
        raise KestrelError(
            f"{path} was not written by kestrelc, or has lost its closing comment", hint=RECOMPILE
        )
    side_name, digest, embedded = found.groups()
    if side_name:
        holder = path.parent / Path(os.fsdecode(unquote_to_bytes(side_name))).name
        data = Stored(holder, f"{holder}, the side file of {path.name}").read()
        fault = f"{holder} is damaged, or belongs to another program than {path.name}"
    else:
        holder, fault = path, f"the closing comment of {path} is damaged"
        try:
            data = base64.b64decode(embedded)
        except binascii.Error:
            raise KestrelError(fault, hint=RECOMPILE) from None
    if hashlib.sha256(data).hexdigest().encode() != digest:
        raise KestrelError(fault, hint=RECOMPILE)
    return executable_from_bytes(data.partition(b"\n")[2], str(holder))

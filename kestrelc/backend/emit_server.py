"""Writes a CMake project for a server that runs a program on an installed OpenFHE."""

import re
import zlib

from kestrelc.backend.emit_c import c_files
from kestrelc.backend.packed_vectors import pack_vectors
from kestrelc.backend.rendering import NATIVE, c_comment, hash_comment, render
from kestrelc.ir.executable import Executable
from kestrelc.ir.spec import refreshed_level
from kestrelc.runtime.engines import check_planned
from kestrelc.runtime.files.results import INSECURE


def server_files(executable: Executable, stem: str) -> dict[str, bytes]:
    """The project's files. The C file is named after `stem`."""
    spec = executable.client
    check_planned(spec, "openfhe")
    # No quoting carries every character through both CMake and make.
    c_name = (re.sub(r"\W", "_", stem, flags=re.ASCII) or "program") + ".c"
    warning = "" if spec.parameters.security_bits else INSECURE
    doubles, index = pack_vectors(executable.vectors)
    constants = doubles.tobytes() + warning.encode()
    sources = {file.name: file.read_bytes() for file in NATIVE.iterdir()}
    sources["CMakeLists.txt"] = render("CMakeLists.txt.jinja", c_name=c_name)
    sources["plan.cpp"] = render(
        "plan.cpp.jinja",
        executable=executable,
        refreshed_level=refreshed_level,
        constants_crc=zlib.crc32(constants),
        vectors=index.tolist(),
    )
    files = {name: _banner(name, warning) + sources[name] for name in sorted(sources)}
    return files | c_files(executable, c_name) | {"constants.bin": constants}


def _banner(name: str, warning: str) -> bytes:
    comment = hash_comment if name == "CMakeLists.txt" else c_comment
    return f"{comment([warning])}\n".encode() if warning else b""

"""Tells a source from what is often given in its place, without quoting that back."""

import os
import re
from contextlib import suppress
from pathlib import Path

from kestrelc.errors import KestrelError
from kestrelc.runtime.files.container import MAGIC
from kestrelc.runtime.files.stored import PathLike, path_of, wrong_type

_STATEMENT = re.compile(r"\n|^\s*(axis|input|public|output|const|def)\s.*[=\[(]")
_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1f\ufffd]")
_SNIFFED_BYTES = 4096
_FOR_MODELS = "a model becomes a source with `kestrelc import`, and a source reads arrays with load"


def source_file(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        hint = _FOR_MODELS if hasattr(path, "state_dict") else ""
        raise wrong_type(path, "the source", "the path of a .kdsl file", hint)
    if isinstance(path, str) and _STATEMENT.search(path) and not os.path.lexists(path):
        raise KestrelError(
            "expected the path of a .kdsl file, but this looks like a source's text",
            hint="give text to kestrelc.compile_source",
        )
    file = path_of(path, "the source")
    # The parser reports a file that cannot be read. A pipe can be read only once.
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                _check_text(file, stream.read(_SNIFFED_BYTES))
    return file


def _check_text(file: Path, start: bytes) -> None:
    if start.startswith(MAGIC):
        raise KestrelError(
            f"{file} is not a source, but a file that kestrelc wrote",
            hint="a compiled program's name ends in .kc, and kestrelc.load opens it",
        )
    # A comment may hold anything, and the parser points at a stray character better.
    code = re.sub("#.*", "", start.decode(errors="replace"))
    if len(_NOT_TEXT.findall(code)) > len(code) // 20 + 1:
        raise KestrelError(
            f"{file} is not a .kdsl source: it is binary, or text that is not UTF-8",
            hint=_FOR_MODELS,
        )


def check_source_text(text: object) -> None:
    hint = "give a path to kestrelc.compile"
    if not isinstance(text, str):
        raise wrong_type(text, "the source", "a str", hint * isinstance(text, os.PathLike))
    if re.fullmatch(r"[^\n#]*\.kdsl", text):
        raise KestrelError("expected a source's text, but this looks like a path", hint=hint)

"""From source text to a tensor graph. docs/language.md describes the language."""

from pathlib import Path

from kestrelc.frontend.source import Source
from kestrelc.frontend.statements import lower
from kestrelc.ir.tensor_graph import TensorGraph

__all__ = ["parse_file", "parse_source"]


def parse_file(path: Path) -> TensorGraph:
    return lower(Source.read(path))


def parse_source(text: str, file: str = "<source>", directory: Path = Path()) -> TensorGraph:
    """`file` names the source in messages, and `load` reads relative to `directory`."""
    return lower(Source(text, file, directory))

"""Finds, by indentation, where the body of a `def` or a `for` ends."""

from collections.abc import Iterator
from dataclasses import dataclass

from lark import Token

from kestrelc.frontend.source import Source

ENDS = {"DEF": "_BODY_END", "FOR": "_LOOP_END"}


@dataclass
class _Block:
    header: Token
    # The first token of the body's first line.
    first: Token | None = None


class Blocks:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._open: list[_Block] = []

    def open(self, header: Token) -> None:
        self._open.append(_Block(header))

    def close_before(self, start: Token | None) -> Iterator[Token]:
        """An end for each body that the line at `start` is not in. None is the end of the text."""
        while self._open and not (start and self._holds(self._open[-1], start)):
            header = self._open.pop().header
            yield Token.new_borrow_pos(ENDS[header.type], header.value, header)

    def _holds(self, block: _Block, start: Token) -> bool:
        outer, indent = self._source.indent(block.header), self._source.indent(start)
        # A `return` shows where a function ends. Nothing but indentation does so for a loop.
        if block.header.type == "DEF":
            return len(indent) > len(outer)
        if outer.startswith(indent):
            return False
        loop = f"the loop on line {block.header.line}"
        if not indent.startswith(outer):
            message = f"tabs and spaces are mixed, so this line may or may not be in {loop}"
            raise self._source.error(message, start, "indent with one or the other")
        block.first = block.first or start
        inner = self._source.indent(block.first)
        if inner != indent and inner.startswith(indent):
            message = f"this line is indented more than {loop}, but less than its body"
            raise self._source.error(message, start, "line it up with one or the other")
        return True

"""A source text, and places in it."""

import re
from pathlib import Path

from lark import Token

from kestrelc.errors import CompileError, Span
from kestrelc.frontend import limits

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Source:
    def __init__(self, text: str, file: str, directory: Path) -> None:
        if len(text) > limits.SOURCE_CHARACTERS:
            raise CompileError(
                f"{file}: the source is over the limit of {limits.SOURCE_CHARACTERS:,} characters",
                hint="keep large tables in an array file, and `load` them",
            )
        self.text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        self.file = file
        self.directory = directory
        # Messages quote these on a terminal.
        self._lines = _UNPRINTABLE.sub(" ", self.text).split("\n")

    @staticmethod
    def read(path: Path) -> "Source":
        try:
            # Bytes that are not UTF-8 do no harm in a comment, and are refused anywhere else.
            with path.open(encoding="utf-8-sig", errors="replace") as stream:
                text = stream.read(limits.SOURCE_CHARACTERS + 1)
        except OSError as error:
            raise CompileError(f"cannot read {path}: {error.strerror}") from None
        return Source(text, str(path), path.parent)

    def span(self, token: Token) -> Span:
        assert token.line and token.column
        return Span(self.file, token.line, token.column, len(token), self._lines[token.line - 1])

    def indent(self, token: Token) -> str:
        """What comes before `token` on its line, as tabs and plain spaces."""
        span = self.span(token)
        return re.sub(r"[^\t]", " ", span.text[: span.column - 1])

    def error(self, message: str, token: Token, hint: str = "") -> CompileError:
        return CompileError(message, self.span(token), hint)

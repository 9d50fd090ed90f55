"""The errors that users see."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    """A stretch of one source line. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    length: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The line, cut to a readable width, with carets beneath the stretch."""
        start = max(0, self.column - 81)
        shown = self.text[start : start + 160]
        indent = len(shown[: self.column - 1 - start].expandtabs(4))
        return f"    {shown.expandtabs(4)}\n    {' ' * indent}{'^' * max(1, min(self.length, 80))}"


class KestrelError(Exception):
    """A bad source, file or target. The message is complete without a traceback."""

    def __init__(self, message: str, span: Span | None = None, hint: str = "") -> None:
        lines = [f"{span}: {message}", span.excerpt()] if span else [message]
        super().__init__("\n".join([*lines, f"hint: {hint}"] if hint else lines))
        self.message, self.span, self.hint = message, span, hint


class CompileError(KestrelError):
    """The source or its data is wrong, or no plan meets the options."""


class OutOfRangeError(KestrelError):
    """An input broke an assumption of the plan, so its result is withheld."""

"""Groups tokens into statements: joins continued lines, and marks where each ends."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from lark import Token

from kestrelc.frontend import limits
from kestrelc.frontend.blocks import ENDS, Blocks
from kestrelc.frontend.source import Source

OPERATORS = frozenset({"PLUS", "MINUS", "STAR", "POWER", "DIVIDE", "COMPARE", "AND", "OR"})
_UNFINISHED = OPERATORS | {"NOT", "EQUAL", "COMMA"}
_CLOSERS = {"(": ")", "[": "]"}


def statement_tokens(tokens: Iterable[Token], source: Source) -> Iterator[Token]:
    """`tokens`, with one _NEWLINE after each statement and an end after each body."""
    blocks = Blocks(source)
    for line in _logical_lines(_within_limits(tokens, source), source):
        yield from blocks.close_before(line[0])
        if line[0].type in ENDS and not _assigns(line):
            blocks.open(line[0])
        yield from line
        yield Token("_NEWLINE", "", line=line[-1].end_line, column=line[-1].end_column)
    yield from blocks.close_before(None)


def _assigns(line: list[Token]) -> bool:
    return line[1:2] == ["="]


def _within_limits(tokens: Iterable[Token], source: Source) -> Iterator[Token]:
    for count, token in enumerate(tokens, 1):
        if count > limits.TOKENS:
            message = f"the source is over the limit of {limits.TOKENS:,} tokens"
            raise source.error(message, token, "write what repeats once, in a `def` or a `for`")
        longest = limits.NAME_LENGTH if token.type == "NAME" else limits.LITERAL_LENGTH
        if len(token) > longest and token.type != "_NEWLINE":
            message = f"this {token.type.lower()} is over the limit of {longest:,} characters"
            raise source.error(message, token)
        yield token


def _logical_lines(tokens: Iterable[Token], source: Source) -> list[list[Token]]:
    lines: list[list[Token]] = []
    opened: list[Token] = []
    for is_break, run in groupby(tokens, lambda token: token.type == "_NEWLINE"):
        if is_break:
            continue
        line = list(run)
        if lines and (opened or lines[-1][-1].type in _UNFINISHED or _continues(line)):
            lines[-1] += line
        else:
            lines.append(line)
        for token in line:
            _match_bracket(token, opened, source)
    if opened:
        hint = f"add the missing '{_CLOSERS[opened[-1]]}'"
        raise source.error(f"this '{opened[-1]}' is never closed", opened[-1], hint)
    return lines


def _continues(line: list[Token]) -> bool:
    """No statement starts with an operator or a clause, so joining is never ambiguous."""
    return line[0].type in OPERATORS or (line[0].type in ("IN", "WITHIN") and not _assigns(line))


def _match_bracket(token: Token, opened: list[Token], source: Source) -> None:
    if token in _CLOSERS:
        opened.append(token)
        if len(opened) > limits.NESTING:
            message = f"brackets nest deeper than the limit of {limits.NESTING}"
            raise source.error(message, token, "give the inner parts names")
    elif token in _CLOSERS.values():
        if not opened:
            raise source.error(f"this '{token}' closes nothing", token, "remove it")
        opener = opened.pop()
        if token != _CLOSERS[opener]:
            hint = f"the '{opener}' at line {opener.line}, column {opener.column} is still open"
            raise source.error(f"expected '{_CLOSERS[opener]}', found '{token}'", token, hint)

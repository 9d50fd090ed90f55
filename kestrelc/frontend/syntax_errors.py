"""Says in plain words why a text is not in the grammar."""

import unicodedata
from collections.abc import Sequence
from itertools import takewhile

from lark import Token

from kestrelc.errors import CompileError
from kestrelc.frontend.blocks import ENDS
from kestrelc.frontend.hints import did_you_mean
from kestrelc.frontend.source import Source

_TOP_LEVEL = ("axis", "input", "public", "output", "def")
_FORMS = {
    "axis": "axis t = 4, d = 64",
    "input": "input q[(h g), t, d] in [-1, 1]",
    "public": "public keep[s]",
    "const": 'const w[n, m] = load("layer.safetensors", "key")',
    "output": "output out[t, d] = dot(p, v, s)",
    "def": "def scaled(x, factor=2):",
    "for": "for i in range(6):",
    "assert": 'assert len(d) % 2 == 0, "d must be even"',
}
_PUNCTUATION = {
    "EQUAL": "'='",
    "COMMA": "','",
    "COLON": "':'",
    "LSQB": "'['",
    "RSQB": "']'",
    "LPAR": "'('",
    "RPAR": "')'",
    "IN": "'in [lo, hi]'",
    "WITHIN": "'within'",
    "STRING": "a quoted message",
    "_NEWLINE": "the end of the line",
    "_BODY_END": "the end of the function",
}
_CHARACTER_HINTS = {
    "\"'": "close the string on the same line",
    "\u2018\u2019\u201c\u201d": "use straight quotes",
    "\u2010\u2011\u2013\u2014\u2212": "use '-' for minus",
    "\ufffd\x00": "save the file as UTF-8",
    "@": "a matrix product is dot(a, b, axis)",
    "^": "a power is written **",
    "&": "use 'and'",
    "|": "use 'or'",
    "!~": "use 'not'",
    ";": "put each statement on its own line",
    ".": "there are no methods or modules: write exp(x) or sum(x, axis)",
    "\\": "a backslash continues a line only at its end",
}


def stray_character(token: Token, source: Source) -> CompileError:
    character = token.value
    hint = next((hint for group, hint in _CHARACTER_HINTS.items() if character in group), "")
    shown = repr(character)
    if not character.isascii():
        shown += f" (U+{ord(character):04X})"
        plain = unicodedata.normalize("NFKC", character)
        hint = hint or (
            f"type '{plain}'" if plain.isascii() else "only comments and strings may be non-ASCII"
        )
    return source.error(f"unexpected character {shown}", token, hint)


def unexpected_token(
    token: Token, before: Sequence[Token], accepted: set[str], source: Source
) -> CompileError:
    """`accepted` holds the types of the tokens that could have followed those `before`."""
    if token.type == "_BODY_END":
        hint = "indent the body, and end it with `return`"
        return source.error("this function returns nothing", token, hint)
    if token.type == "_LOOP_END":
        return source.error("this loop has no body", token, "indent the lines that it repeats")
    breaks = ("_NEWLINE", *ENDS.values())
    line = [*takewhile(lambda t: t.type not in breaks, reversed(before))][::-1]
    found = "the end of the line" if token.type == "_NEWLINE" else f"'{token}'"
    message = f"expected {_describe(accepted, starts_line=not line)}, found {found}"
    return source.error(message, token, _hint(token, line, accepted))


def _describe(accepted: set[str], starts_line: bool) -> str:
    if "NUMBER" in accepted:
        return "a value"
    if accepted == {"IN"}:
        return "'in'"
    if "NAME" in accepted and starts_line:
        return "a statement"
    words = [word for kind, word in _PUNCTUATION.items() if kind in accepted]
    if "NAME" in accepted:
        keywords = _PUNCTUATION["IN"], _PUNCTUATION["WITHIN"]
        words = ["a name", *(word for word in words if word not in keywords)]
    if "PLUS" in accepted:
        words = ["an operator", *(word for word in words if word != _PUNCTUATION["LPAR"])]
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _hint(token: Token, line: Sequence[Token], accepted: set[str]) -> str:
    if token.type in ("AND", "OR", "NOT") and "NAME" in accepted:
        return f"'{token}' is an operator, and cannot be a name"
    if not line:
        return "`return` ends the body, so unindent this" if "_BODY_END" in accepted else ""
    first = line[0].value
    if token.type == "WITHIN" and first != "output":
        return "only an output has a tolerance: output y[t] = ... within 0.05"
    if [word.type for word in line[-2:]] == ["COLON", "FOR"]:
        return "start the loop on a line of its own"
    if first in ("while", "break", "continue", "if", "else") and len(line) == 1:
        return "repeat with `for i in range(n):`, and choose with where(condition, a, b)"
    if accepted == {"EQUAL"} and len(line) == 1:
        if first in _TOP_LEVEL:
            return f"'{first}' belongs outside functions and loops"
        if first == "return":
            return "`return` belongs in the indented body of a `def`, outside any loop"
        if token in ("+", "-", "*", "/"):
            return f"write it out: {first} = {first} {token} ..."
        if token == "[":
            return "only input, public, const and output list their axes"
        return did_you_mean(first, [*_FORMS, "return"], f"name a value with `{first} = ...`")
    if "PLUS" in accepted and token == "[":
        return (
            "there is no indexing: values broadcast by axis name, and at(x, t, 0) picks a position"
        )
    if token == "if":
        return "choose with where(condition, a, b)"
    if token.line != line[-1].line or (token == "=" and line[0].line != token.line):
        return f"the statement on line {line[0].line} continues to here"
    if "PLUS" in accepted and token == "=":
        return "compare with '=='"
    return f"for example: {_FORMS[first]}" if first in _FORMS else ""

"""The templates, and the filters that keep users' text from becoming code."""

import base64
import re
import textwrap
from collections.abc import Iterable
from importlib.resources import files

import jinja2

WIDTH = 100
# Data up to this size is written into the source file, and more goes in a side file.
MOST_EMBEDDED_BYTES = 1 << 20
NATIVE = files("kestrelc.backend") / "native"


def printable(text: str) -> str:
    """On one line, with control, direction and surrogate characters spelled as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def c_comment(lines: Iterable[str]) -> str:
    # A space breaks up the comment marks and the trigraphs.
    safe = [re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", printable(line)) for line in lines]
    if len(safe) == 1:
        return f"/* {safe[0]} */"
    return "/" + "\n ".join(f"* {line}".rstrip() for line in safe) + "\n */"


def hash_comment(lines: Iterable[str]) -> str:
    return "\n".join(f"# {printable(line)}".rstrip() for line in lines)


def docstring(lines: Iterable[str]) -> str:
    safe = [printable(line.replace("\\", "\\\\").replace('"', '\\"')) for line in lines]
    return '"""' + "\n".join(safe) + ('\n"""' if len(safe) > 1 else '"""')


def folded(code: str, indent: int = 4, hanging: int = 4) -> str:
    """`code`, broken at spaces. It must hold no string literal."""
    if indent + len(code) <= WIDTH:
        return " " * indent + code
    return textwrap.fill(
        code,
        WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hanging),
        break_long_words=False,
        break_on_hyphens=False,
    )


def base64_lines(data: bytes) -> str:
    return base64.encodebytes(data).decode().rstrip()


def render(template: str, **values: object) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kestrelc.backend"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    for function in (c_comment, hash_comment, docstring, folded, base64_lines):
        environment.filters[function.__name__] = function
    return environment.get_template(template).render(values).encode()

"""What names stand for."""

from collections import ChainMap
from dataclasses import dataclass, field

from lark import Token

from kestrelc.errors import Span
from kestrelc.frontend.builder import Term
from kestrelc.frontend.functions import Function
from kestrelc.frontend.source import Source


@dataclass
class Scope:
    """Values and functions are named apart, so `mean = mean(x, d)` hides nothing."""

    source: Source
    terms: ChainMap[str, Term] = field(default_factory=ChainMap)
    functions: ChainMap[str, Function] = field(default_factory=ChainMap)
    is_prelude: bool = False
    # Within a call to the prelude, the user's call, to which every node and message points.
    call_site: Span | None = None

    def span(self, token: Token) -> Span:
        return self.call_site or self.source.span(token)

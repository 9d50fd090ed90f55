"""From source text to a syntax tree."""

from functools import cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from kestrelc.frontend import syntax
from kestrelc.frontend.lines import statement_tokens
from kestrelc.frontend.source import Source
from kestrelc.frontend.syntax_errors import stray_character, unexpected_token


def parse(source: Source) -> tuple[syntax.Statement, ...]:
    try:
        tokens = list(statement_tokens(_lark().lex(source.text), source))
    except UnexpectedCharacters as error:
        character = Token("CHARACTER", error.char, line=error.line, column=error.column)
        raise stray_character(character, source) from None
    parser: Any = _lark().parse_interactive("")
    for index, token in enumerate(tokens):
        try:
            parser.feed_token(token)
        except UnexpectedToken:
            raise unexpected_token(token, tokens[:index], parser.accepts(), source) from None
    statements: tuple[syntax.Statement, ...] = parser.feed_eof()
    return statements


@cache
def _lark() -> Lark:
    # An embedded transformer runs at each reduction, so no depth of nesting recurses.
    return Lark.open(
        "grammar.lark", rel_to=__file__, parser="lalr", lexer="basic", transformer=_TreeBuilder()
    )


@v_args(inline=True)
class _TreeBuilder(Transformer[Token, Any]):
    """One method for each rule or alias of the grammar."""

    literal = syntax.Literal
    reference = syntax.Reference
    unary = syntax.Unary
    argument = syntax.Argument
    promise = syntax.Promise
    assignment = syntax.Assignment
    parameter = syntax.Parameter

    def sequence(self, *items: Any) -> tuple[Any, ...]:
        return items

    start = size = sequence

    def axes(self, _: Token, *sizes: tuple[Token, syntax.Expression]) -> syntax.Axes:
        return syntax.Axes(sizes)

    def leaf(self, kind: Token, *parts: Any) -> syntax.Leaf:
        return syntax.Leaf(kind.value, *parts)

    def constant(self, _: Token, *parts: Any) -> syntax.Constant:
        return syntax.Constant(*parts)

    def output(self, _: Token, *parts: Any) -> syntax.Output:
        return syntax.Output(*parts)

    def output_tolerance_first(self, *parts: Any) -> syntax.Output:
        *head, within, promise = parts
        return self.output(*head, promise, within)

    def tolerance(self, _: Token, value: syntax.Expression) -> syntax.Expression:
        return value

    def loop(self, *parts: Any) -> syntax.Loop:
        _, variable, _, over, *body = parts
        return syntax.Loop(variable, over, tuple(body))

    def assertion(self, word: Token, condition: syntax.Expression, text: Token) -> syntax.Assertion:
        return syntax.Assertion(word, condition, text[1:-1])

    def function(self, *parts: Any) -> syntax.Definition:
        _, name, parameters, *body, _, result, promise = parts
        return syntax.Definition(name, parameters, tuple(body), result, promise)

    def axes_parameter(self, _: Token, name: Token) -> syntax.Parameter:
        return syntax.Parameter(name, collects_axes=True)

    def chain(self, first: syntax.Expression, *rest: Any) -> syntax.Chain:
        return syntax.Chain(first, tuple(zip(rest[::2], rest[1::2], strict=True)))

    def comparisons(self, first: syntax.Expression, *rest: Any) -> syntax.Comparisons:
        return syntax.Comparisons(first, self.chain(first, *rest).rest)

    def call(self, name: Token, *arguments: syntax.Argument) -> syntax.Call:
        return syntax.Call(name, arguments)

    def positional(self, value: syntax.Expression) -> syntax.Argument:
        return syntax.Argument(None, value)

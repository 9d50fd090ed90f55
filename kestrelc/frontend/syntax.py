"""The syntax tree. `token` is where a message about the node points."""

from dataclasses import dataclass

from lark import Token


@dataclass(frozen=True)
class Literal:
    token: Token


@dataclass(frozen=True)
class Reference:
    token: Token


@dataclass(frozen=True)
class Unary:
    token: Token
    operand: "Expression"


@dataclass(frozen=True)
class Chain:
    """Operators of one precedence. It is flat, so that a long sum is not a deep tree."""

    first: "Expression"
    rest: "tuple[tuple[Token, Expression], ...]"

    @property
    def token(self) -> Token:
        return self.rest[-1][0]


class Comparisons(Chain):
    """`a < b <= c`, which is `a < b and b <= c`."""


@dataclass(frozen=True)
class Argument:
    keyword: Token | None
    value: "Expression"


@dataclass(frozen=True)
class Call:
    token: Token
    arguments: tuple[Argument, ...]


Expression = Literal | Reference | Unary | Chain | Call
Dims = tuple[tuple[Token, ...], ...]


@dataclass(frozen=True)
class Promise:
    token: Token
    lo: Expression
    hi: Expression


@dataclass(frozen=True)
class Axes:
    sizes: tuple[tuple[Token, Expression], ...]


@dataclass(frozen=True)
class Leaf:
    """An `input` or a `public`."""

    kind: str
    token: Token
    dims: Dims | None
    promise: Promise | None


@dataclass(frozen=True)
class Constant:
    token: Token
    dims: Dims | None
    value: Expression
    promise: Promise | None


@dataclass(frozen=True)
class Output:
    token: Token
    dims: Dims | None
    value: Expression
    promise: Promise | None
    within: Expression | None


@dataclass(frozen=True)
class Assignment:
    token: Token
    value: Expression
    promise: Promise | None


@dataclass(frozen=True)
class Assertion:
    token: Token
    condition: Expression
    message: str


@dataclass(frozen=True)
class Loop:
    """`token` is its variable."""

    token: Token
    over: Expression
    body: "tuple[Step, ...]"


# What the body of a loop or a function may hold.
Step = Constant | Assignment | Assertion | Loop


@dataclass(frozen=True)
class Parameter:
    token: Token
    default: Expression | None = None
    collects_axes: bool = False


@dataclass(frozen=True)
class Definition:
    token: Token
    parameters: tuple[Parameter, ...]
    body: tuple[Step, ...]
    result: Expression
    promise: Promise | None


Statement = Axes | Leaf | Output | Definition | Step

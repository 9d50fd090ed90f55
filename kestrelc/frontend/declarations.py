"""The axes that a declaration lists, and what they require of its value."""

from lark import Token

from kestrelc.errors import CompileError
from kestrelc.frontend import syntax
from kestrelc.frontend.builder import Builder, describe
from kestrelc.frontend.hints import bracketed, did_you_mean
from kestrelc.frontend.scope import Scope
from kestrelc.ir.tensor import Axes, Dims, union, without
from kestrelc.ir.tensor_graph import Value


def declared_dims(builder: Builder, name: Token, groups: syntax.Dims | None, scope: Scope) -> Dims:
    """Names are looked up as anywhere else, so a function may list its parameters."""
    seen = set[str]()

    def axes(token: Token) -> Axes:
        builder.graph.span = scope.span(token)
        if token not in scope.terms:
            hint = did_you_mean(token, builder.graph.sizes, f"declare it above: axis {token} = ...")
            raise builder.error(f"unknown axis '{token}'", hint)
        names = builder.axes(scope.terms[token])
        if repeated := next((axis for axis in names if axis in seen), None):
            hint = f"declare a second one with `axis {repeated}2 = len({repeated})`"
            raise builder.error(f"the axis '{repeated}' is listed twice", hint)
        seen.update(names)
        return names

    dims = tuple(tuple(axis for token in group for axis in axes(token)) for group in groups or ())
    builder.graph.span = scope.span(name)
    builder.budget.step()
    builder.budget.check_shape(union(*dims))
    return dims


def as_constant(builder: Builder, name: str, value: Value, dims: Dims | None) -> Value:
    if value.op != "const":
        message = f"the const '{name}' must be known at compile time, but is {describe(value)}"
        raise builder.error(message, f"write `{name} = ...`, without `const` or axes")
    if dims is None:
        return value
    if without(value.info.axes, union(*dims)):
        raise _wrong_axes(builder, name, value, dims)
    return builder.broadcast(value, union(*dims))


def check_output(builder: Builder, name: str, value: Value, dims: Dims) -> None:
    if not value.info.secret:
        message = f"the output '{name}' depends on no encrypted input"
        raise builder.error(message, "declare what is to be encrypted with `input`")
    if value.info.axes != union(*dims):
        raise _wrong_axes(builder, name, value, dims)


def _wrong_axes(builder: Builder, name: str, value: Value, dims: Dims) -> CompileError:
    declared, found = union(*dims), value.info.axes
    extra, missing = without(found, declared), without(declared, found)
    if extra and missing:
        hint = f"declare '{extra[0]}', or use rename(..., {extra[0]}, {missing[0]})"
    elif extra:
        hint = f"declare {bracketed(extra)} too, or reduce with `sum` or `dot`"
    else:
        hint = f"remove {bracketed(missing)} from the declaration"
    return builder.error(
        f"'{name}' is declared over {bracketed(declared)}, "
        f"but its value is over {bracketed(found)}",
        hint,
    )

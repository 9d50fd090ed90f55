"""Lowers the top-level statements of a source to a tensor graph."""

import math
from collections import ChainMap
from contextlib import closing
from functools import cache
from pathlib import Path

from lark import Token

from kestrelc.errors import CompileError
from kestrelc.frontend import limits, syntax
from kestrelc.frontend.builder import AxisNames, Builder, describe
from kestrelc.frontend.expressions import Evaluator
from kestrelc.frontend.hints import bracketed, did_you_mean
from kestrelc.frontend.parser import parse
from kestrelc.frontend.primitives import primitives
from kestrelc.frontend.scope import Scope
from kestrelc.frontend.source import Source
from kestrelc.frontend.weights import Loader
from kestrelc.ir.tensor import Dims, union, without
from kestrelc.ir.tensor_graph import TensorGraph, Value


def lower(source: Source) -> TensorGraph:
    program = _Program(source)
    with closing(program):
        for statement in parse(source):
            program.run(statement)
    if not program.graph.find("output"):
        hint = "declare one, such as `output out[t, d] = dot(p, v, s)`"
        raise CompileError(f"{source.file}: the program has no output", hint=hint)
    # This frees the constants that folding left behind.
    return program.graph.rewrite()


@cache
def _prelude() -> tuple[Source, tuple[syntax.Statement, ...]]:
    source = Source.read(Path(__file__).with_name("prelude.kdsl"))
    return source, parse(source)


class _Program:
    def __init__(self, source: Source) -> None:
        self._builder = Builder()
        self.graph = self._builder.graph
        self._evaluator = Evaluator(self._builder)
        self._loader = Loader(self._builder, source.directory)
        built_in = self._built_in_scope()
        self._scope = Scope(source, built_in.terms.new_child(), built_in.functions.new_child())
        self._declared: dict[str, Token] = {}

    def _built_in_scope(self) -> Scope:
        source, definitions = _prelude()
        scope = Scope(
            source,
            ChainMap({"pi": self.graph.const(math.pi), "inf": self.graph.const(math.inf)}),
            ChainMap({**primitives(self._builder), "load": self._loader.function()}),
            is_prelude=True,
        )
        for definition in definitions:
            assert isinstance(definition, syntax.Definition)
            self._evaluator.define(definition, scope)
        # A user's constant shares the node of an equal one, and must not inherit its place.
        for node in self.graph:
            node.info.span = None
        return scope

    def close(self) -> None:
        """Functions and scopes form cycles, which would keep dead constants and open files."""
        for functions in self._scope.functions.maps:
            functions.clear()

    def run(self, statement: syntax.Statement) -> None:
        match statement:
            case syntax.Axes():
                for name, size in statement.sizes:
                    self._axis(name, size)
            case syntax.Declaration():
                self._declaration(statement)
            case syntax.Definition():
                self._evaluator.define(statement, self._scope)
            case syntax.Assignment(name) if name in self.graph.sizes:
                hint = "choose another name for this value"
                raise self._scope.source.error(f"'{name}' is an axis", name, hint)
            case _:
                self._evaluator.run(statement, self._scope)

    def _claim(self, name: Token) -> None:
        if name in self._declared:
            message = f"'{name}' is already declared, on line {self._declared[name].line}"
            raise self._scope.source.error(message, name, "choose another name")
        self._declared[name.value] = name

    def _axis(self, name: Token, expression: syntax.Expression) -> None:
        self._claim(name)
        term = self._evaluator.evaluate(expression, self._scope)
        size = self._builder.number(term, "the size of an axis")
        if not (size.is_integer() and 1 <= size <= limits.AXIS_SIZE):
            raise self._builder.error(
                f"the size of an axis must be a whole number from 1 to the limit of "
                f"{limits.AXIS_SIZE:,}, but is {size:.15g}"
            )
        self.graph.sizes[name.value] = int(size)
        self._scope.terms[name.value] = AxisNames((name.value,))

    def _declaration(self, node: syntax.Declaration) -> None:
        name = node.token.value
        self._claim(node.token)
        dims = self._dims(node.dims or ())
        self._evaluator.point_at(node.token, self._scope)
        self._builder.budget.step()
        self._builder.budget.check_shape(union(*dims))
        if node.value is None:
            value = self.graph.leaf(node.kind, name, dims)
        else:
            self._loader.dims = dims if node.kind == "const" else None
            value = self._builder.value(self._evaluator.evaluate(node.value, self._scope))
            self._loader.dims = None
            self._evaluator.point_at(node.token, self._scope)
        if node.kind == "const":
            value = self._constant(name, value, None if node.dims is None else dims)
        self._evaluator.bind(name, value, self._scope)
        if node.kind == "output":
            self._output(name, value, dims)
        self._evaluator.promise(value, node.promise, self._scope)

    def _dims(self, groups: syntax.Dims) -> Dims:
        source, seen = self._scope.source, set[str]()
        for axis in (axis for group in groups for axis in group):
            if axis not in self.graph.sizes:
                hint = did_you_mean(axis, self.graph.sizes, f"declare it above: axis {axis} = ...")
                raise source.error(f"unknown axis '{axis}'", axis, hint)
            if axis in seen:
                hint = f"declare a second one with `axis {axis}2 = len({axis})`"
                raise source.error(f"the axis '{axis}' is listed twice", axis, hint)
            seen.add(axis)
        return tuple(tuple(axis.value for axis in group) for group in groups)

    def _constant(self, name: str, value: Value, dims: Dims | None) -> Value:
        if value.op != "const":
            message = f"the const '{name}' must be known at compile time, but is {describe(value)}"
            raise self._builder.error(message, f"write `{name} = ...`, without `const` or axes")
        if dims is None:
            return value
        if without(value.info.axes, union(*dims)):
            raise self._wrong_axes(name, value, dims)
        return self._builder.broadcast(value, union(*dims))

    def _output(self, name: str, value: Value, dims: Dims) -> None:
        if not value.info.secret:
            message = f"the output '{name}' depends on no encrypted input"
            raise self._builder.error(message, "declare what is to be encrypted with `input`")
        if value.info.axes != union(*dims):
            raise self._wrong_axes(name, value, dims)
        self.graph.apply("output", value, name=name, dims=dims).info.name = name

    def _wrong_axes(self, name: str, value: Value, dims: Dims) -> CompileError:
        declared, found = union(*dims), value.info.axes
        extra, missing = without(found, declared), without(declared, found)
        if extra and missing:
            hint = f"declare '{extra[0]}', or use rename(..., {extra[0]}, {missing[0]})"
        elif extra:
            hint = f"declare {bracketed(extra)} too, or reduce with `sum` or `dot`"
        else:
            hint = f"remove {bracketed(missing)} from the declaration"
        return self._builder.error(
            f"'{name}' is declared over {bracketed(declared)}, "
            f"but its value is over {bracketed(found)}",
            hint,
        )

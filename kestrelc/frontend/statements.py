"""Lowers the top-level statements of a source to a tensor graph."""

import math
from collections import ChainMap
from contextlib import closing
from functools import cache
from pathlib import Path

from lark import Token

from kestrelc.errors import CompileError
from kestrelc.frontend import limits, syntax
from kestrelc.frontend.builder import AxisNames, Builder
from kestrelc.frontend.declarations import check_output, declared_dims
from kestrelc.frontend.expressions import Evaluator
from kestrelc.frontend.parser import parse
from kestrelc.frontend.primitives import primitives
from kestrelc.frontend.scope import Scope
from kestrelc.frontend.source import Source
from kestrelc.frontend.weights import Loader
from kestrelc.ir.tensor_graph import TensorGraph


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
        self._loader = Loader(self._builder, source.directory)
        self._evaluator = Evaluator(self._builder, self._loader)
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
            case syntax.Leaf():
                self._leaf(statement)
            case syntax.Output():
                self._output(statement)
            case syntax.Definition():
                self._evaluator.define(statement, self._scope)
            case syntax.Constant():
                self._claim(statement.token)
                self._evaluator.run(statement, self._scope)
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

    def _leaf(self, node: syntax.Leaf) -> None:
        self._claim(node.token)
        dims = declared_dims(self._builder, node.token, node.dims, self._scope)
        value = self.graph.leaf(node.kind, node.token.value, dims)
        self._evaluator.bind(node.token.value, value, self._scope)
        self._evaluator.promise(value, node.promise, self._scope)

    def _output(self, node: syntax.Output) -> None:
        name = node.token.value
        self._claim(node.token)
        dims = declared_dims(self._builder, node.token, node.dims, self._scope)
        value = self._builder.value(self._evaluator.evaluate(node.value, self._scope))
        within = {"within": self._tolerance(node.within)} if node.within else {}
        self._evaluator.point_at(node.token, self._scope)
        self._evaluator.bind(name, value, self._scope)
        check_output(self._builder, name, value, dims)
        self.graph.apply("output", value, name=name, dims=dims, **within).info.name = name
        self._evaluator.promise(value, node.promise, self._scope)

    def _tolerance(self, expression: syntax.Expression) -> float:
        term = self._evaluator.evaluate(expression, self._scope)
        tolerance = self._builder.number(term, "a tolerance")
        if tolerance <= 0:
            raise self._builder.error(f"a tolerance must be positive, but is {tolerance:g}")
        return tolerance

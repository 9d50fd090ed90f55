"""Lowers expressions, and the functions that they inline."""

import math
from dataclasses import replace
from functools import partial

from lark import Token

from kestrelc.errors import CompileError
from kestrelc.frontend import limits, syntax
from kestrelc.frontend.builder import AxisNames, Builder, Term, describe
from kestrelc.frontend.functions import Function
from kestrelc.frontend.hints import did_you_mean
from kestrelc.frontend.scope import Scope
from kestrelc.ir.tensor_graph import Value, scalar

_BINARY_OPS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "//": "floordiv",
    "%": "mod",
    "**": "pow",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
    "==": "eq",
    "!=": "ne",
    "and": "and",
    "or": "or",
}


class Evaluator:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._depth = 0
        self._inlining: list[Token] = []

    def point_at(self, token: Token, scope: Scope) -> None:
        """New nodes and errors belong to `token`."""
        self._builder.graph.span = scope.call_site or scope.source.span(token)

    def evaluate(self, node: syntax.Expression, scope: Scope) -> Term:
        builder = self._builder
        self.point_at(node.token, scope)
        builder.budget.step()
        self._depth += 1
        if self._depth > limits.NESTING:
            message = f"expressions and calls nest deeper than the limit of {limits.NESTING}"
            raise builder.error(message, "give the inner parts names")
        match node:
            case syntax.Literal():
                term = self._literal(node.token)
            case syntax.Reference():
                term = self._look_up(node.token.value, scope)
            case syntax.Unary():
                term = self._unary(node, scope)
            case syntax.Chain():
                term = self._chain(node, scope)
            case syntax.Call():
                term = self._call(node, scope)
        self._depth -= 1
        self.point_at(node.token, scope)
        return term

    def run(self, statement: syntax.Assignment | syntax.Assertion, scope: Scope) -> None:
        if isinstance(statement, syntax.Assignment):
            term = self.evaluate(statement.value, scope)
            self.bind(statement.token.value, term, scope)
            self.promise(term, statement.promise, scope)
            return
        condition = self._builder.value(self.evaluate(statement.condition, scope))
        if condition.op != "const":
            message = f"'{statement.message}' must be decided at compile time, "
            raise self._builder.error(message + f"but depends on {describe(condition)}")
        self._builder.budget.scan(condition.info.axes)
        if not condition["value"].array.all():
            raise self._builder.error(statement.message)

    def bind(self, name: str, term: Term, scope: Scope) -> None:
        scope.terms[name] = term
        if isinstance(term, AxisNames | str) or scope.is_prelude or scalar(term) is not None:
            return
        term.info.name = term.info.name or name

    def promise(self, term: Term, promise: syntax.Promise | None, scope: Scope) -> None:
        if promise:
            lo, hi = (
                self._builder.number(self.evaluate(bound, scope), "a bound")
                for bound in (promise.lo, promise.hi)
            )
            self.point_at(promise.token, scope)
            self._builder.promise(self._builder.value(term), lo, hi)

    def define(self, definition: syntax.Definition, scope: Scope) -> None:
        name, parameters = definition.token.value, definition.parameters
        if name in scope.functions.maps[0]:
            raise scope.source.error(f"the function '{name}' is defined twice", definition.token)
        if len(parameters) > limits.PARAMETERS:
            message = f"'{name}' is over the limit of {limits.PARAMETERS} parameters"
            raise scope.source.error(message, definition.token)
        names: list[str] = []
        defaults: dict[str, Term] = {}
        for parameter in parameters:
            token = parameter.token
            if token in names:
                raise scope.source.error(f"two parameters are named '{token}'", token)
            if parameter.collects_axes and parameter is not parameters[-1]:
                raise scope.source.error(f"'*{token}' must be the last parameter", token)
            if parameter.default:
                defaults[token.value] = self.evaluate(parameter.default, scope)
            names.append(token.value)
        body = partial(self._inline, definition, scope)
        collects_axes = any(parameter.collects_axes for parameter in parameters)
        scope.functions[name] = Function(name, tuple(names), body, defaults, collects_axes)

    def _literal(self, token: Token) -> Term:
        if token.type == "STRING":
            return token[1:-1]
        if math.isinf(float(token)):
            raise self._builder.error("this number is too large for float64", "infinity is `inf`")
        return self._builder.graph.const(float(token))

    def _look_up(self, name: str, scope: Scope) -> Term:
        if name in scope.terms:
            return scope.terms[name]
        if name in scope.functions:
            raise self._builder.error(f"'{name}' is a function", f"call it: {name}(...)")
        hint = did_you_mean(name, scope.terms, "declare or assign it above its first use")
        raise self._builder.error(f"unknown name '{name}'", hint)

    def _unary(self, node: syntax.Unary, scope: Scope) -> Value:
        operand = self._builder.value(self.evaluate(node.operand, scope))
        self.point_at(node.token, scope)
        if node.token == "+":
            return operand
        return self._builder.apply("neg" if node.token == "-" else "not", operand)

    def _chain(self, node: syntax.Chain, scope: Scope) -> Value:
        left = self.evaluate(node.first, scope)
        result: Value | None = None
        for operator, operand in node.rest:
            right = self.evaluate(operand, scope)
            self.point_at(operator, scope)
            value = self._binary(_BINARY_OPS[operator], left, right)
            if isinstance(node, syntax.Comparisons):
                left, result = right, self._binary("and", result, value) if result else value
            else:
                left = result = value
        assert result
        return result

    def _binary(self, op: str, left: Term, right: Term) -> Value:
        builder = self._builder
        if op in ("eq", "ne") and isinstance(left, str) and isinstance(right, str):
            return builder.graph.const((left == right) == (op == "eq"))
        return builder.apply(op, builder.value(left), builder.value(right))

    def _call(self, node: syntax.Call, scope: Scope) -> Term:
        name = node.token.value
        if name not in scope.functions:
            hint = did_you_mean(name, scope.functions, "define it with `def` above its first use")
            if name in scope.terms:
                hint = f"'{name}' is a value: to multiply, write {name} * (...)"
            raise self._builder.error(f"unknown function '{name}'", hint)
        positional: list[Term] = []
        keywords: dict[str, Term] = {}
        for argument in node.arguments:
            term = self.evaluate(argument.value, scope)
            if argument.keyword is None and keywords:
                hint = "put named arguments last; to compare, write '=='"
                raise self._builder.error("an argument without a name follows a named one", hint)
            if argument.keyword is None:
                positional.append(term)
            elif argument.keyword in keywords:
                raise self._builder.error(f"{name} is given '{argument.keyword}' twice")
            else:
                keywords[argument.keyword.value] = term
        self.point_at(node.token, scope)
        return scope.functions[name].call(positional, keywords, self._builder)

    def _inline(self, definition: syntax.Definition, outer: Scope, *arguments: Term) -> Term:
        name, call_site = definition.token, self._builder.graph.span
        assert call_site
        if any(name is active for active in self._inlining):
            hint = "functions are inlined, so they cannot be recursive"
            raise self._builder.error(f"'{name}' calls itself", hint)
        names = (parameter.token.value for parameter in definition.parameters)
        terms = outer.terms.new_child(dict(zip(names, arguments, strict=True)))
        scope = replace(outer, terms=terms, call_site=call_site if outer.is_prelude else None)
        self._inlining.append(name)
        try:
            for statement in definition.body:
                self.run(statement, scope)
            result = self.evaluate(definition.result, scope)
            self.promise(result, definition.promise, scope)
        except CompileError as error:
            if len(self._inlining) > 1:
                raise
            called = "" if outer.is_prelude else f", called on line {call_site.line}"
            message = f"in {name}{called}: {error.message}"
            raise CompileError(message, error.span, error.hint) from None
        finally:
            self._inlining.pop()
        return result

"""Lowers expressions, the functions that they inline, and the statements of bodies."""

import math
from dataclasses import replace
from functools import partial

from lark import Token

from kestrelc.errors import CompileError
from kestrelc.frontend import limits, syntax
from kestrelc.frontend.builder import AxisNames, Builder, Term, describe
from kestrelc.frontend.declarations import as_constant, declared_dims
from kestrelc.frontend.functions import Function
from kestrelc.frontend.hints import did_you_mean
from kestrelc.frontend.loops import RANGE_FORMS, loop_values
from kestrelc.frontend.placeholders import fill
from kestrelc.frontend.scope import Scope
from kestrelc.frontend.weights import Loader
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
    def __init__(self, builder: Builder, loader: Loader) -> None:
        self._builder = builder
        self._loader = loader
        self._depth = 0
        self._inlining: list[Token] = []

    def point_at(self, token: Token, scope: Scope) -> None:
        """New nodes and errors belong to `token`."""
        self._builder.graph.span = scope.span(token)

    def _descend(self) -> None:
        self._builder.budget.step()
        self._depth += 1
        if self._depth > limits.NESTING:
            message = f"expressions and calls nest deeper than the limit of {limits.NESTING}"
            raise self._builder.error(message, "give the inner parts names")

    def evaluate(self, node: syntax.Expression, scope: Scope) -> Term:
        self.point_at(node.token, scope)
        self._descend()
        match node:
            case syntax.Literal():
                term = self._literal(node.token, scope)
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

    def run(self, statement: syntax.Step, scope: Scope) -> None:
        if isinstance(statement, syntax.Assertion):
            self._assert(statement, scope)
            return
        name = statement.token
        # A function's names are its own, so they may hide an axis.
        if name in self._builder.graph.sizes and not self._inlining:
            raise scope.source.error(f"'{name}' is an axis", name, "choose another name")
        if isinstance(statement, syntax.Loop):
            self._unroll(statement, scope)
            return
        if isinstance(statement, syntax.Constant):
            term: Term = self._constant(statement, scope)
        else:
            term = self.evaluate(statement.value, scope)
        self.bind(name.value, term, scope)
        self.promise(term, statement.promise, scope)

    def _constant(self, node: syntax.Constant, scope: Scope) -> Value:
        dims = declared_dims(self._builder, node.token, node.dims, scope)
        with self._loader.declaring(dims):
            value = self._builder.value(self.evaluate(node.value, scope))
        self.point_at(node.token, scope)
        return as_constant(self._builder, node.token, value, None if node.dims is None else dims)

    def _unroll(self, loop: syntax.Loop, scope: Scope) -> None:
        over, name = loop.over, loop.token.value
        if not (isinstance(over, syntax.Call) and over.token == "range"):
            raise scope.source.error("a loop runs over a range", over.token, RANGE_FORMS)
        if keyword := next((x.keyword for x in over.arguments if x.keyword), None):
            raise scope.source.error("range takes no named arguments", keyword, RANGE_FORMS)
        arguments = [self.evaluate(argument.value, scope) for argument in over.arguments]
        self.point_at(over.token, scope)
        values = loop_values(self._builder, arguments)
        self._descend()
        own = scope.terms.maps[0]
        hidden = own.get(name)
        for value in values:
            self.point_at(loop.token, scope)
            own[name] = self._builder.graph.const(float(value))
            try:
                for statement in loop.body:
                    self.run(statement, scope)
            except CompileError as error:
                message = f"with {name} = {value}: {error.message}"
                raise CompileError(message, error.span, error.hint) from None
        # Left behind, it would fill the `{name}` of a later string with a stale value.
        own.pop(name, None)
        if hidden is not None:
            own[name] = hidden
        self._depth -= 1

    def _assert(self, statement: syntax.Assertion, scope: Scope) -> None:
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

    def _literal(self, token: Token, scope: Scope) -> Term:
        if token.type == "STRING":
            return fill(token[1:-1], scope, self._builder)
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
            if name == "range":
                hint = "range belongs at the head of a loop: for i in range(6):"
            if name in scope.terms:
                hint = f"'{name}' is a value: to multiply, write {name} * (...)"
            raise self._builder.error(f"unknown function '{name}'", hint)
        positional: list[Term] = []
        keywords: dict[str, Term] = {}
        for argument in node.arguments:
            term = self.evaluate(argument.value, scope)
            if name == "load" and isinstance(term, str):
                # The string may have been written before its names had values.
                term = fill(term, scope, self._builder)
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

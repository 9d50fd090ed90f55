"""Reduces the work on ciphertexts to a few ops, each with its encrypted operand first.

    a - b  ->  a + b * -1            where(c, a, b)  ->  a * (c != 0) + b * (c == 0)
    a / b  ->  a * power(b, -1)      sum(a * b, d)   ->  dot(a, b, d)

    sum(x * keep, t) / sum(keep, t)  ->  sum(x * (keep / sum(keep, t)), t)

What remains is add, mul, dot, sum, rename, take, softmax, power and the functions of one operand.
"""

from collections.abc import Collection
from functools import partial

import numpy as np

from kestrelc.errors import CompileError
from kestrelc.ir.tensor import LOGICAL
from kestrelc.ir.tensor_graph import SINKS, TensorGraph, Value, Visibility, scalar
from kestrelc.passes.approximate.masks import Masks


def simplify(graph: TensorGraph, literal: Collection[bytes] = ()) -> TensorGraph:
    """The constants in `literal` are not taken for masks."""
    simple = graph.rewrite(_encrypt_beside_weights).rewrite(partial(_rule, literal))
    for node in simple:
        constants = [x["value"].array for x in node.args if x.op == "const"]
        if node.info.secret and not all(np.isfinite(values).all() for values in constants):
            raise CompileError(
                "an encrypted value would be infinite here",
                node.info.span,
                "-inf may only mask the argument of exp or softmax, and no divisor may be zero",
            )
    return simple


def _encrypt_beside_weights(graph: TensorGraph, node: Value, args: list[Value]) -> Value | None:
    """The client works out public values, and must not be sent weights to do it."""
    public = [x.info.visibility is Visibility.PUBLIC for x in args]
    weights = any(x.op == "const" and x["weights"] for x in args)
    if node.info.visibility is not Visibility.PUBLIC or node.op in SINKS:
        return None
    if not weights and not any(x.info.secret for x in args):
        return None
    if node.op in LOGICAL or node.op in ("max", "mod", "floordiv"):
        if weights and node.op in ("and", "or"):
            masks = [graph.apply("ne", x, 0) if x.op == "const" else x for x in args]
            return graph.copy_node(node, masks)
        raise CompileError(
            f"{node.op} cannot be applied to a mix of a public input and loaded weights",
            node.info.span,
            "the client would need the weights; apply it to each of them apart",
        )
    if node.op == "where":
        return (
            None
            if args[1].info.secret or args[2].info.secret
            else _where(graph, args, encrypt=True)
        )
    hidden = [
        graph.apply("encrypt", x) if p and weights else x for x, p in zip(args, public, strict=True)
    ]
    return graph.copy_node(node, hidden)


def _rule(
    literal: Collection[bytes], graph: TensorGraph, node: Value, args: list[Value]
) -> Value | None:
    if node.op == "div" and not node.info.secret and args[1].op == "sum":
        # The weights of a mean. The client refuses 0 * inf, where 0 / 0 would pass for 0.
        return graph.apply("mul", args[0], _power(graph, args[1], -1))
    if not node.info.secret or not args:
        return None
    x, op = args[0], node.op
    if op in ("add", "mul", "dot"):
        return _binary(graph, op, *args, **node.attrs)
    if op == "neg":
        return _binary(graph, "mul", x, graph.const(-1))
    if op == "sub":
        return _binary(graph, "add", x, _binary(graph, "mul", args[1], graph.const(-1)))
    if op == "div":
        return _binary(graph, "mul", x, _power(graph, args[1], -1))
    if op in ("sqrt", "rsqrt"):
        return _power(graph, x, 0.5 if op == "sqrt" else -0.5)
    if op == "pow":
        return _power(graph, x, scalar(args[1]) or 0)
    if op == "where":
        return _where(graph, args, encrypt=False)
    if op == "sum" and x.op == "mul" and x.args[1].info.secret:
        shared = all(set(node["over"]) <= set(factor.info.axes) for factor in x.args)
        return graph.apply("dot", *x.args, **node.attrs) if shared else None
    if op == "exp":
        score, live, _ = Masks(graph, literal).separate([x])
        if score and live:
            return graph.apply("mul", graph.apply("exp", score), live)
    return None


def _binary(graph: TensorGraph, op: str, a: Value, b: Value, **attrs: object) -> Value:
    if b.info.visibility > a.info.visibility:
        a, b = b, a
    if (op, scalar(b)) in (("add", 0), ("mul", 1)):
        return a
    if op == "mul" and a.info.secret and (mean := _weighted_mean(graph, a, b)):
        return mean
    if op == "dot" and b.info.visibility is Visibility.PUBLIC:
        return graph.apply("sum", graph.apply("mul", a, b), **attrs)
    return graph.apply(op, a, b, **attrs)


def _weighted_mean(graph: TensorGraph, total: Value, factor: Value) -> Value | None:
    if total.op != "sum" or total.args[0].op != "mul":
        return None
    x, weights = total.args[0].args
    public = factor.info.visibility is weights.info.visibility is Visibility.PUBLIC
    if not public or set(total["over"]) & set(factor.info.axes):
        return None
    return graph.apply(
        "sum", graph.apply("mul", x, graph.apply("mul", weights, factor)), **total.attrs
    )


def _where(graph: TensorGraph, args: list[Value], encrypt: bool) -> Value:
    condition, a, b = args
    terms = []
    for branch, test in ((a, "ne"), (b, "eq")):
        chosen = graph.apply(test, condition, 0)
        if encrypt and branch.op == "const" and branch["weights"]:
            chosen = graph.apply("encrypt", chosen)
        infinite = branch.op == "const" and not np.isfinite(branch["value"].array).all()
        if infinite:
            # Left whole, for exp to take the mask from.
            return graph.apply("where", condition, a, b)
        terms += [] if scalar(branch) == 0 else [_binary(graph, "mul", branch, chosen)]
    return _binary(graph, "add", *terms) if len(terms) == 2 else terms[0]


def _power(graph: TensorGraph, x: Value, exponent: float) -> Value:
    if not x.info.secret:
        return graph.apply("pow", x, exponent)
    if exponent == 0:
        return graph.apply("add", graph.apply("mul", x, 0), 1)
    if x.op == "power" and exponent == -1:
        return _power(graph, x.args[0], -x["exponent"])
    if exponent == -1 or exponent != int(exponent):
        return graph.apply("power", x, exponent=float(exponent))
    if exponent < 0:
        return _power(graph, _power(graph, x, -1), -exponent)
    lower = 1 << (int(exponent) - 1).bit_length() >> 1
    if not lower:
        return x
    first = _power(graph, x, lower)
    return graph.apply(
        "mul", first, first if 2 * lower == exponent else _power(graph, x, exponent - lower)
    )

"""Finds softmax, however it is spelled.

    e = exp(where(m, x, -inf) - max(...))        p = softmax(x, live=m)
    out = dot(e, v, s) / sum(e, s)          ->   out = dot(p, v, s)

A product is read as a bag of factors. It is a softmax if one factor is the inverse of a sum of
exponentials, and the others (or those of a `dot` among them) include the terms of that sum.
"""

from collections import Counter
from collections.abc import Collection
from functools import reduce

from kestrelc.errors import CompileError
from kestrelc.ir.tensor import LOGICAL, without
from kestrelc.ir.tensor_graph import TensorGraph, Value, scalar
from kestrelc.passes.approximate.masks import Masks, both

Factors = Counter[Value]


def recognize_softmax(source: TensorGraph, literal: Collection[bytes] = ()) -> TensorGraph:
    """The constants in `literal` are not taken for masks."""
    known: dict[Value, Factors] = {}

    def rule(graph: TensorGraph, node: Value, args: list[Value]) -> Value | None:
        if node.op == "promise":
            score, live, _ = Masks(graph, literal).unmasked(args[0])
            return score and live and graph.apply("promise", score, live, **node.attrs)
        if node.info.secret and node.op in ("mul", "div", "where"):
            return _Matcher(Masks(graph, literal), known).match(graph.copy_node(node, args))
        return None

    graph = _without_idle_promises(source.rewrite(rule))
    for node in graph.find("max"):
        if node.info.secret:
            raise CompileError(
                "the max of an encrypted value can only be used where it cancels out of a softmax",
                node.info.span,
                "write exp(x - max(x, s)) divided by its own sum over s, or softmax(x, s)",
            )
    return graph


def _without_idle_promises(graph: TensorGraph) -> TensorGraph:
    """A promise about a step of the written-out softmax must not keep that step alive."""
    needed = set(graph.needed_by([*graph.find("output", "input", "public")]))

    def rule(_: TensorGraph, node: Value, args: list[Value]) -> Value | None:
        idle = node.op == "promise" and (node.args[0] not in needed or args[0].op == "softmax")
        return args[0] if idle else None

    return graph.rewrite(rule)


class _Matcher:
    def __init__(self, masks: Masks, known: dict[Value, Factors]) -> None:
        self.graph, self.masks, self.known = masks.graph, masks, known

    def factors(self, node: Value) -> Factors:
        """Each factor with its power."""
        if node in self.known:
            return self.known[node]
        parts: list[tuple[Value, int]] = []
        if node.info.secret and node.op in ("mul", "div"):
            parts = [(node.args[0], 1), (node.args[1], 1 if node.op == "mul" else -1)]
        elif node.info.secret and node.op == "pow" and scalar(node.args[1]) == -1:
            parts = [(node.args[0], -1)]
        elif node.info.secret and node.op == "where" and 0 in map(scalar, node.args[1:]):
            flipped = scalar(node.args[1]) == 0
            chosen = self.graph.apply("eq" if flipped else "ne", node.args[0], 0)
            parts = [(chosen, 1), (node.args[1 + flipped], 1)]
        bag: Factors = Counter() if parts else Counter([node])
        for part, power in parts:
            bag.update({factor: n * power for factor, n in self.factors(part).items()})
        self.known[node] = bag
        return bag

    def product(self, bag: Factors) -> Value:
        result = None
        for factor, power in sorted(bag.items(), key=lambda item: (-item[1], item[0].id)):
            term = factor if abs(power) == 1 else self.graph.apply("pow", factor, abs(power))
            if power > 0:
                result = self.graph.apply("mul", result, term) if result else term
            elif power < 0:
                result = self.graph.apply("div", result or 1, term)
        return result or self.graph.const(1)

    def match(self, node: Value) -> Value | None:
        bag = self.factors(node)
        for total in bag:
            if total.op != "sum" or bag[total] != -1 or len(total["over"]) != 1:
                continue
            (axis,), summed = total["over"], self.factors(total.args[0])
            terms = Counter({x: n for x, n in summed.items() if axis in x.info.axes})
            if not (softmax := self.softmax(terms, axis)):
                continue
            # Factors that do not vary along the row come out of the sum.
            rest = bag.copy()
            rest.subtract({total: -1, **{x: n for x, n in summed.items() if x not in terms}})
            if found := self.substitute(rest, terms, softmax):
                return found
            for outer in (x for x in rest if rest[x] == 1 and axis in x.attrs.get("over", ())):
                if inner := self.substitute_under(outer, terms, softmax):
                    rest.update({outer: -1, inner: 1})
                    return self.product(rest)
        return None

    def substitute(self, bag: Factors, terms: Factors, softmax: Value) -> Value | None:
        if any(bag[term] != power for term, power in terms.items()):
            return None
        return self.product(Counter({softmax: 1, **{x: bag[x] for x in bag if x not in terms}}))

    def substitute_under(self, outer: Value, terms: Factors, softmax: Value) -> Value | None:
        for position, arg in enumerate(outer.args if outer.op in ("dot", "sum") else ()):
            if found := self.substitute(self.factors(arg), terms, softmax):
                args = [found if i == position else x for i, x in enumerate(outer.args)]
                return self.graph.copy_node(outer, args)
        return None

    def softmax(self, terms: Factors, axis: str) -> Value | None:
        """The softmax whose unnormalised weights are the product of `terms`."""
        graph = self.graph
        exponents: list[Value] = []
        scores: list[Value] = []
        live = None
        for term, power in terms.items():
            if term.op == "exp" and power == 1:
                exponents.append(term.args[0])
            elif power == 1 and _is_weight(graph, term):
                mask = graph.apply("gt", term, 0)
                log = graph.apply("log", graph.apply("where", mask, term, 1))
                zero = term.op in LOGICAL or (log.op == "const" and not log["value"].array.any())
                scores, live = scores + [log] * (not zero), both(graph, live, mask)
            else:
                return None
        score, live, _ = self.masks.separate(exponents, axis, live)
        if not (score and score.info.secret):
            return None
        scores.insert(0, score)
        total, live = reduce(lambda a, b: graph.apply("add", a, b), scores), live or graph.const(1)
        return graph.apply("softmax", total, live, axis=axis, row=_row(graph, total, live, axis))


def _is_weight(graph: TensorGraph, term: Value) -> bool:
    """Cleartext that is never negative."""
    if term.op == "const":
        return bool((term["value"].array >= 0).all())
    promised = (user.op == "promise" and user["lo"] >= 0 for user in graph.users(term))
    return not term.info.secret and (term.op in LOGICAL or any(promised))


def _row(graph: TensorGraph, score: Value, live: Value, axis: str) -> str:
    """The axis of the queries, or "" if there is none. It guides packing and calibration."""
    product = score
    while product.args and not (product.op == "dot" and all(x.info.secret for x in product.args)):
        product = max(product.args, key=lambda x: (x.info.secret, len(x.info.axes)))
    keys = [x for x in product.args if axis in x.info.axes]
    candidates = without(score.info.axes, keys[0].info.axes if keys else [axis])
    sizes = graph.sizes
    return max(
        candidates,
        key=lambda a: (a in live.info.axes, sizes[a] == sizes[axis], sizes[a]),
        default="",
    )

"""Cancels the drift that comes of no prime being a power of two.

A rescale by q multiplies a value by 2^k / q. Terms of a sum must have drifted alike, and every
upload and every multiplication by cleartext can be given any drift for free. In logarithms these
are linear equations, solved by elimination as the graph is walked.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from kestrelc.ir.slot_graph import Cipher, Clear, SlotGraph
from kestrelc.passes.schedule.levels import spends

# A linear form in the free drifts, keyed by their nodes' ids.
Form = dict[int, float]
CONSTANT = -1


class _Equations:
    def __init__(self, graph: SlotGraph, log_drifts: Sequence[float]) -> None:
        self.solved: dict[int, Form] = {}
        self.forms: dict[Cipher, Form] = {}
        # Sums whose terms cannot be matched.
        self.stuck: list[Cipher] = []
        for node in graph:
            terms = [self.forms[arg] for arg in node.args]
            if node.op in ("upload", "weighted"):
                terms = [{node.id: 1.0}]
            elif node.op == "product":
                terms = [_sum(a, b) for a, b in zip(terms[::2], terms[1::2], strict=True)]
            elif node.op == "rescale":
                terms = [_sum(terms[0], {CONSTANT: log_drifts[node.info.level + 1]})]
            if sum(not self.equate(terms[0], term) for term in terms[1:]):
                self.stuck.append(node)
            self.forms[node] = self.reduced(terms[0])

    def reduced(self, form: Form) -> Form:
        while known := [name for name in form if name in self.solved]:
            name = max(known)
            form = _sum({k: v for k, v in form.items() if k != name}, self.solved[name], form[name])
        return form

    def equate(self, a: Form, b: Form) -> bool:
        difference = self.reduced(_sum(a, b, -1))
        newest = max(difference, default=CONSTANT)
        if newest == CONSTANT:
            return not difference
        weight = difference.pop(newest)
        self.solved[newest] = _sum({}, difference, -1 / weight)
        return True

    def drift(self, node: Cipher) -> float:
        return math.exp(min(max(self.reduced(self.forms[node]).get(CONSTANT, 0.0), -50), 50))


def _sum(a: Form, b: Form, times: float = 1.0) -> Form:
    total = dict(a)
    for name, weight in b.items():
        total[name] = total.get(name, 0.0) + times * weight
        if abs(total[name]) <= 1e-9 * abs(times * weight):
            del total[name]
    return total


def unmatched_sums(scheduled: SlotGraph) -> list[Cipher]:
    """Those that no choice of constants can match, whatever the primes."""
    levels = max(node.info.level for node in scheduled) + 1
    return _Equations(scheduled, [math.sqrt(2 + level) % 1 + 0.1 for level in range(levels)]).stuck


def with_corrections(graph: SlotGraph, sums: set[Cipher]) -> SlotGraph:
    """Multiplies terms of `sums` by 1, which frees their drift. The deepest term is spared."""
    new = graph.blank()
    depth: dict[Cipher, int] = {}
    image: dict[Cipher, Cipher] = {}
    for node in graph:
        depth[node] = max((depth[arg] for arg in node.args), default=0) + spends(node)
        args = [image[arg] for arg in node.args]
        if node in sums:
            new.stage, step = node.info.stage, 1 + (node.op == "product")
            terms = [range(at, at + step) for at in range(0, len(args), step)]
            terms.remove(max(terms, key=lambda term: min(depth[node.args[i]] for i in term)))
            for term in terms:
                at = min(term, key=lambda i: depth[node.args[i]])
                args[at] = new.intern(
                    "weighted",
                    [args[at]],
                    {"by": (Clear(),), "of": (node.id, at)},
                    replace(args[at].info, stage=new.stage),
                )
        image[node] = new.copy_node(node, args)
    return new


def match_scales(scheduled: SlotGraph) -> SlotGraph:
    """Folds the drifts into constants, uploads and replies."""
    p = scheduled.parameters
    assert p is not None
    if not p.primes:
        return scheduled
    drifts = [math.log1p(((1 << p.scale_bits) - prime) / prime) for prime in p.primes]
    equations, new = _Equations(scheduled, drifts), scheduled.blank()
    image: dict[Cipher, Cipher] = {}
    for node in scheduled:
        drift, args = equations.drift(node), [image[arg] for arg in node.args]
        attrs: dict[str, object] = {}
        if node.op == "upload":
            attrs["source"] = replace(node["source"], gain=node["source"].gain * drift)
        elif node.op == "weighted":
            pairs = zip(node["by"], args, strict=True)
            attrs["by"] = tuple(by.times(drift / x.info.drift) for by, x in pairs)
        elif node.op == "offset":
            attrs["by"] = node["by"].times(drift)
        elif node.op == "reply":
            attrs["gain"] = node["gain"] / drift
        image[node] = new.copy_node(node, args, **attrs)
        image[node].info.drift = drift
    return new

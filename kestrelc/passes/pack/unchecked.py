"""How large a ciphertext can be on its way to the guard that bounds it.

A bootstrap scales its operand by a bound, and may fold anything far larger back into range. That
must not happen before the guard has seen the value. So such a ciphertext also gets the bound that
holds whatever its own guard will say, and a bootstrap of it must leave room for that.
"""

from collections.abc import Collection, Mapping

from kestrelc.ir.slot_graph import Cipher, SlotGraph


def bound_unchecked(
    graph: SlotGraph, assumed: Mapping[Cipher, float], guarded: Collection[Cipher], verdict: range
) -> None:
    """`assumed` has the first such ciphertexts, each with what its tensor proves. `guarded` are
    those that a guard reads, and `verdict` the numbers of the nodes that lead on from there."""
    excess: dict[Cipher, float] = {}
    for node in graph:
        unchecked = (x for x in node.args if x not in guarded or node.id in verdict)
        inherited = max((excess.get(x, 0.0) for x in unchecked), default=0.0)
        if inherited or node in assumed:
            factor = max(inherited, 1.0) ** (2 if node.op == "product" else 1)
            largest = min(node.info.proved * factor, assumed.get(node, 1e100), 1e100)
            excess[node] = min(largest / max(node.info.bound, 1e-100), 1e100)
            # A witness is sent as it was made, whatever is refreshed.
            node.info.unchecked = largest if verdict or node not in guarded else 0.0

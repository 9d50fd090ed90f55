"""Works out, from the replies back, the lowest level at which each ciphertext can be made."""

import math
from collections.abc import Collection

from kestrelc.ir.slot_graph import MULTIPLICATIONS, Cipher, SlotGraph
from kestrelc.targets.primes import MIN_SCALE_BITS


def spends(node: Cipher) -> int:
    return int(node.op in MULTIPLICATIONS)


def headroom_bits(reply: Cipher) -> int:
    """A witness must not wrap around when its own guard fails, so only what is proved counts."""
    info = reply.args[0].info
    bound = info.bound if reply["sink"].op == "output" else info.proved
    return _bits(bound)


def encoded_bits(node: Cipher) -> int:
    """SEAL encodes nothing that is over a quarter of the modulus."""
    return _bits(2 * node.info.encoded)


def _bits(bound: float) -> int:
    return math.ceil(math.log2(min(max(bound, 0.5), 2.0**200) * 2.6))


def _level_holding(bits: int, headroom: int) -> int:
    return max(0, math.ceil((bits - headroom) / MIN_SCALE_BITS))


def reply_level(reply: Cipher, headroom: int) -> int:
    """`headroom` is how many more bits the first prime has than the scale."""
    return _level_holding(headroom_bits(reply), headroom)


def needed_levels(
    graph: SlotGraph,
    headroom: int,
    refreshed: Collection[Cipher] = (),
    up_to: int = 0,
    input_level: int = 1,
) -> dict[Cipher, int]:
    """The level of each node once it is rescaled.

    Readers of a node in `refreshed` take its bootstrapped copy if they need no more than `up_to`.
    Its bootstrap reads it at `input_level`.
    """
    need = dict.fromkeys(graph, 0) | dict.fromkeys(refreshed, input_level)
    for node in reversed(list(graph)):
        if node.op == "reply":
            need[node] = reply_level(node, headroom)
        elif node.info.encoded:
            level = _level_holding(encoded_bits(node), headroom)
            need[node] = max(need[node], level - spends(node))
        for arg in node.args:
            wanted = wants(node, need)
            if node.op == "reply" or arg not in refreshed or wanted > up_to:
                need[arg] = max(need[arg], wanted)
    return need


def wants(node: Cipher, need: dict[Cipher, int]) -> int:
    """The level that `node` needs of its operands."""
    return int(node["from_level"]) if node.op == "bootstrap" else need[node] + spends(node)

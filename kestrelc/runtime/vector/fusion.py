"""Chooses the fused calls for a traced program: what is computed together, and what is put off.

- Rotations that share a hoisting are made together, and so are key switches that share keys.
- A key switch stays extended while that saves divisions by the special primes. A sum of rotations
  then divides once, and so does a key switch with the rescale that follows it.
- Sums that read mostly the same ciphertexts are made together, so memory is read once for all.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice

from kestrelc.runtime.vector.arithmetic import Arithmetic, Cipher, Combination
from kestrelc.runtime.vector.plaintexts import Plain
from kestrelc.runtime.vector.tracing import (
    Automorphism,
    Factor,
    Load,
    Mark,
    Node,
    Refresh,
    Relinearize,
    Rescale,
    RotationSum,
    Store,
    Sum,
)

# A batch's results are all alive at once.
_MOST_SUMS, _MOST_PRODUCTS = 32, 8
# What an extended operand adds to one sum, in divisions of a whole ciphertext. A long weight must
# be read or derived for the special primes too.
_WIDER_TERM, _WIDER_LONG_TERM = 0.015, 0.1
# Ciphertexts that switch keys together, their digits in all, and how far back to look for them.
_MOST_SWITCHES, _MOST_DIGITS, _LOOK_BACK = 4, 10, 3

_Switch = Relinearize | Automorphism | RotationSum
_Keys = tuple[type, int, tuple[int, ...]]


def _keys_of(node: Node) -> _Keys:
    if isinstance(node, Automorphism):
        return Automorphism, node.level, tuple(sibling.element for sibling in node.siblings)
    return type(node), node.level, node.elements if isinstance(node, RotationSum) else ()


class Fusion:
    def __init__(
        self,
        he: Arithmetic,
        nodes: Sequence[Node],
        weight: Callable[[Factor], int | Plain],
        bootstrap: Callable[[Cipher, int, int, bool], Cipher],
    ) -> None:
        self._he, self._weight, self._bootstrap = he, weight, bootstrap
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            for x in node.operands:
                self._readers[x].append(node)
        # The key switches that are yet to be made, in order, by their keys.
        self._waiting: dict[_Keys, dict[Node, None]] = defaultdict(dict)
        for node in nodes:
            if isinstance(node, _Switch) and getattr(node, "siblings", [node])[0] is node:
                self._waiting[_keys_of(node)][node] = None
        self._made: dict[Node, Cipher] = {}
        # The ciphertexts that are given when the tape is played, by their places.
        self.request: dict[int, Cipher] = {}
        self.reply: dict[int, Cipher] = {}
        for node in nodes:
            if node not in self._made:
                self._record(node)

    def _record(self, node: Node) -> None:
        he, level = self._he, node.level
        x = [self._made[operand] for operand in node.operands]
        match node:
            case Mark():
                he.tape.mark(node.callback)
            case Load():
                self._made[node] = self.request.setdefault(node.index, he.given(level))
            case Store():
                self.reply[node.index] = he.given(level)
                he.copy(x[0], self.reply[node.index])
            case Rescale():
                self._made[node] = he.rescaled(x[0], level)
            case Refresh():
                self._made[node] = self._bootstrap(x[0], node.shrink, node.grow, node.real)
            case Relinearize() | Automorphism() | RotationSum():
                self._switch(node)
            case Sum():
                batch = self._batch(node)
                self._keep(batch, he.combine(level, [*map(self._combination, batch)]))

    def _switch(self, first: Node) -> None:
        he, level, (kind, _, elements) = self._he, first.level, _keys_of(first)
        batch = [first, *self._companions(first)]
        xs = [self._made[node.operands[0]] for node in batch]
        if kind is Relinearize:
            self._keep(batch, he.relinearized(xs, level))
        elif kind is RotationSum:
            self._keep(batch, he.automorphism_sums(xs, level, elements))
        else:
            every = [
                each for node in batch if isinstance(node, Automorphism) for each in node.siblings
            ]
            self._keep(every, he.automorphisms(xs, level, elements))

    def _companions(self, first: Node) -> list[Node]:
        """The next key switches with the same keys, if their operands are made or nearly so."""
        waiting, found = self._waiting[_keys_of(first)], list[Node]()
        del waiting[first]
        room = min(_MOST_DIGITS // len(self._he.chain.digits(first.level)), _MOST_SWITCHES) - 1
        for other in list(islice(waiting, max(room, 0))):
            if self._reachable(other.operands[0], _LOOK_BACK):
                self._make(other.operands[0])
                found.append(other)
                del waiting[other]
        return found

    def _reachable(self, node: Node, steps: int) -> bool:
        """Without a key switch."""
        cheap = steps > 0 and isinstance(node, Load | Sum | Rescale)
        return node in self._made or (
            cheap and all(self._reachable(x, steps - 1) for x in node.operands)
        )

    def _make(self, node: Node) -> None:
        for x in node.operands if node not in self._made else ():
            self._make(x)
        if node not in self._made:
            self._record(node)

    def _combination(self, node: Sum) -> Combination:
        return Combination(
            [(self._made[x], self._weight(factor)) for x, factor in node.terms],
            [(self._made[x], self._made[y]) for x, y in node.products],
            [*map(self._weight, node.offsets)],
        )

    def _keep(self, nodes: Sequence[Node], results: Sequence[Cipher]) -> None:
        self._made.update(zip(nodes, results, strict=True))
        due = [x for x in nodes if self._made[x].extended and not self._stays_extended(x)]
        self._made.update(zip(due, self._he.lowered([self._made[x] for x in due]), strict=True))

    def _takes_extended(self, reader: Node, level: int) -> bool:
        linear = isinstance(reader, Sum) and reader.size == 2
        return reader.level == level and (
            linear or isinstance(reader, Automorphism | RotationSum | Rescale)
        )

    def _stays_extended(self, node: Node) -> bool:
        """Whether its readers would together spend less on it than the one division saved."""
        readers, spent = self._readers[node], 0.0
        for reader in readers:
            if not self._takes_extended(reader, node.level):
                return False
            if isinstance(reader, Automorphism):
                spent += 0.5 / len(reader.siblings)
            elif isinstance(reader, RotationSum):
                spent += 0.5
            elif isinstance(reader, Sum):
                onward = all(self._takes_extended(x, node.level) for x in self._readers[reader])
                switched = sum(isinstance(x, _Switch) for x in reader.operands)
                spent += (_WIDER_LONG_TERM if self._has_long_weights(reader) else _WIDER_TERM) + (
                    0 if onward else 1 / max(switched, 1)
                )
        return spent <= 1

    def _has_long_weights(self, node: Sum) -> bool:
        weights = (self._weight(factor) for _, factor in node.terms[:2])
        return any(isinstance(x, Plain) and x.is_long(self._he.tape.ring.size) for x in weights)

    def _batch(self, first: Sum) -> list[Sum]:
        """`first`, and later sums like it whose operands are ready."""
        batch, read = [first], set(first.operands)
        extended = any(self._made[x].extended for x in read)
        candidates = {
            other: None
            for x in first.operands[:4]
            for other in self._readers[x]
            if isinstance(other, Sum)
            and other is not first
            and other not in self._made
            and (other.level, other.size) == (first.level, first.size)
            and len(other.operands) > 2
            and all(y in self._made for y in other.operands)
            and any(self._made[y].extended for y in other.operands) == extended
        }
        for other in candidates:
            shared = len(read.intersection(other.operands))
            room = len(batch) < (_MOST_PRODUCTS if first.products else _MOST_SUMS)
            if room and 2 * shared >= len(other.operands):
                batch.append(other)
                read.update(other.operands)
        return batch

"""Chooses the fused calls for a traced program: what is computed together, and what is put off.

- Rotations that share a hoisting are made together.
- A key switch stays extended while that saves divisions by the special primes. A sum of rotations
  then divides once, and so does a key switch with the rescale that follows it.
- Sums that read mostly the same ciphertexts are made together, so memory is read once for all.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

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
    Store,
    Sum,
)

# A batch's results are all alive at once.
_MOST_SUMS, _MOST_PRODUCTS = 32, 8
# What an extended operand adds to one sum, in divisions of a whole ciphertext. A long weight must
# be read or derived for the special primes too.
_WIDER_TERM, _WIDER_LONG_TERM = 0.015, 0.1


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
            case Relinearize():
                self._keep([node], [he.relinearized(x[0], level)])
            case Automorphism():
                elements = [sibling.element for sibling in node.siblings]
                self._keep(node.siblings, he.automorphisms(x[0], level, elements))
            case Sum():
                batch = self._batch(node)
                self._keep(batch, he.combine(level, [*map(self._combination, batch)]))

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
        return reader.level == level and (linear or isinstance(reader, Automorphism | Rescale))

    def _stays_extended(self, node: Node) -> bool:
        """Whether its readers would together spend less on it than the one division saved."""
        readers, spent = self._readers[node], 0.0
        for reader in readers:
            if not self._takes_extended(reader, node.level):
                return False
            if isinstance(reader, Automorphism):
                spent += 0.5 / len(reader.siblings)
            elif isinstance(reader, Sum):
                onward = all(self._takes_extended(x, node.level) for x in self._readers[reader])
                switched = sum(isinstance(x, Automorphism | Relinearize) for x in reader.operands)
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

"""The vector engine's arithmetic on real ciphertexts, with no compiled program around it."""

import time
from collections.abc import Iterable

from kestrelc.ir.chain import SwitchingKey
from kestrelc.ir.spec import Parameters
from kestrelc.runtime.vector.arithmetic import Arithmetic, Cipher
from kestrelc.runtime.vector.ciphertexts import Encrypted
from kestrelc.runtime.vector.expansion import expanded
from kestrelc.runtime.vector.playback import Playback
from kestrelc.runtime.vector.ring import zero_rows
from kestrelc.runtime.vector.secret import Secret, draw_secret
from kestrelc.runtime.vector.tape import Poly
from kestrelc.targets import TARGETS
from kestrelc.targets.target import KeyDemand

VECTOR = TARGETS["vector"]


def outline(ring_dim: int, levels=1, scale_bits=40, first_bits=45, slots=0) -> Parameters:
    """Secure from ring 2^15."""
    security = 128 * (ring_dim >= 1 << 15)
    sizes = slots or ring_dim // 2, levels, scale_bits, first_bits
    return Parameters(ring_dim, *sizes, 1, 1, (), security, target="vector")


class Workbench:
    """Record operations on `he`, and then `run` them."""

    def __init__(self, p: Parameters, uses: Iterable[SwitchingKey] = ()) -> None:
        self.p, self.demand = p, KeyDemand(0, frozenset(uses))
        self.keys = VECTOR.keys(p, self.demand)
        self.secret = Secret(p, draw_secret(p))
        digits = iter(self._expanded(*self.secret.switching_keys(self.keys)))
        self._digits = {
            key: [next(digits) for _ in p.chain.digits(key.level, key.element)] for key in self.keys
        }
        self._begin()

    def _begin(self) -> None:
        self.he = Arithmetic(self.p.ring_dim, self.p.chain, self.keys, 2 << 30)

    def _expanded(self, *seeded: Encrypted) -> list[Encrypted]:
        return expanded(self.p.ring_dim, self.p.chain.primes, seeded)

    def encrypt(self, values, level: int) -> Cipher:
        (x,) = self._expanded(self.secret.encrypt(values, level))
        return Cipher(
            tuple(Poly(x.rows, self.p.ring_dim, half) for half in (x.body, x.mask)), level
        )

    def run(self, *results: Cipher, repeats: int = 1) -> list:
        """Their slots. The time of each playing is left in `seconds`."""
        he, given, replies = self.he, {}, []
        for x in results:
            rows, target = self.p.chain.rows(min(x.level, 1)), he.given(min(x.level, 1))
            he.copy(he.lowered([x])[0] if x.extended else x, target)
            given |= {poly: zero_rows(len(rows), poly.size) for poly in target.polys}
            replies.append(Encrypted(rows, *(given[poly] for poly in target.polys)))
        for key, digits in he.switching.key_polys.items():
            for (body, mask), digit in zip(digits, self._digits[key], strict=True):
                given |= {body: digit.body, mask: digit.mask}
        he.plaintexts.prepare()
        playback, self.seconds = Playback(he.tape), []
        for _ in range(repeats):
            start = time.perf_counter()
            playback.run(given)
            self.seconds.append(time.perf_counter() - start)
        self._begin()
        return [*map(self.secret.decrypt, replies)]

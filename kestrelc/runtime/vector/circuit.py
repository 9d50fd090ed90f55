"""A compiled program, recorded once and then played for each request of any client."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from kestrelc.errors import KestrelError
from kestrelc.ir.chain import SwitchingKey
from kestrelc.ir.placement import Vector
from kestrelc.ir.spec import ClientSpec
from kestrelc.ir.tensor import Array
from kestrelc.runtime.evaluation.calls import Calls, Cleartext
from kestrelc.runtime.parties.client import Request
from kestrelc.runtime.vector.arithmetic import TIMES_I, Arithmetic, Cipher
from kestrelc.runtime.vector.bootstrap import Bootstrap
from kestrelc.runtime.vector.ciphertexts import Encrypted
from kestrelc.runtime.vector.expansion import expand_masks
from kestrelc.runtime.vector.fusion import Fusion
from kestrelc.runtime.vector.layout import SHORTEST_ROW
from kestrelc.runtime.vector.plaintexts import Plain, limbs
from kestrelc.runtime.vector.playback import Playback
from kestrelc.runtime.vector.ring import zero_rows
from kestrelc.runtime.vector.tape import Poly
from kestrelc.runtime.vector.tracing import Factor, traced_graph

# The digits of each key, with their masks expanded.
Keys = Mapping[SwitchingKey, Sequence[Encrypted]]


class Circuit:
    """It holds the weights and the working memory, but no keys. It serves one request at a time."""

    def __init__(
        self,
        spec: ClientSpec,
        program: Callable[[Calls], None],
        vectors: Sequence[Vector],
        cache_bytes: int,
    ) -> None:
        p, self._vectors = spec.parameters, vectors
        assert p.chain is not None
        self._p, self._public = p, dict[Cleartext, Poly]()
        he = Arithmetic(p.ring_dim, p.chain, spec.keys, cache_bytes)
        bootstrap = cache(lambda: Bootstrap(he, p, p.slots))

        def refresh(x: Cipher, shrink: int, grow: int, real: bool) -> Cipher:
            return bootstrap()(x, shrink, grow, real)

        fusion = Fusion(he, traced_graph(spec, program), cache(self._weight), refresh)
        self._ring, self._keys = he.tape.ring, he.switching.key_polys
        self._request = fusion.request
        reply = [fusion.reply[index] for index in range(len(spec.reply_levels))]
        self._reply_rows = {poly: self._rows_for(x) for x in reply for poly in x.polys}
        self._replies = [
            Encrypted(x.polys[0].rows, *(self._reply_rows[y] for y in x.polys)) for x in reply
        ]
        self._masks = [self._rows_for(x) for x in self._request.values()]
        he.plaintexts.prepare()
        self._playback = Playback(he.tape)

    def _rows_for(self, x: Cipher) -> Array:
        return zero_rows(len(x.polys[0].rows), self._p.ring_dim)

    def _scale(self, cleartext: Cleartext) -> float:
        return 2.0 ** (self._p.scale_bits * cleartext.degree)

    def _weight(self, factor: Factor) -> int | Plain:
        if not isinstance(factor, Cleartext):
            return factor if isinstance(factor, int) else TIMES_I
        if factor.is_number:
            return round(factor.factor * self._scale(factor))
        if factor.public is None:
            return Plain.of(factor.slots(self._vectors, ()), self._scale(factor))
        # Its size is not known yet, so it has room for 2^37 at any scale.
        rows, size = (
            range(factor.degree + 1 + self._p.scale_bits // 55),
            max(2 * self._p.slots, SHORTEST_ROW),
        )
        return Plain(self._public.setdefault(factor, Poly(rows, size, given=True)))

    def evaluate(self, keys: Keys, request: Request) -> list[Encrypted]:
        """The reply's rows are overwritten by the next request."""
        given = dict(self._reply_rows)
        for key, digits in self._keys.items():
            for halves, digit in zip(digits, keys[key], strict=True):
                given |= dict(zip(halves, (digit.body, digit.expanded_mask), strict=True))
        uploads = [request.ciphertexts[index] for index in self._request]
        for x, upload, mask in zip(self._request.values(), uploads, self._masks, strict=True):
            if upload.rows != x.polys[0].rows or not isinstance(upload.mask, bytes):
                raise KestrelError("a ciphertext of the request is not one that the program takes")
            given |= dict(zip(x.polys, (upload.body, mask), strict=True))
        for cleartext, poly in self._public.items():
            slots = cleartext.slots(self._vectors, request.public_vectors)
            given[poly] = limbs(slots, self._scale(cleartext), len(poly.rows))
        expand_masks(self._ring, uploads, self._masks)
        self._playback.run(given)
        return self._replies

"""The kernels against SEAL, bit for bit, wherever SEAL has the operation."""

from dataclasses import replace

import numpy as np
import pytest
from exact import played, poly, primes_below

from benchmarks.workbench import VECTOR, outline
from kestrelc.runtime.files.scratch import secret_file
from kestrelc.runtime.vector.arithmetic import Arithmetic, Cipher, Combination
from kestrelc.runtime.vector.ciphertexts import Encrypted
from kestrelc.runtime.vector.expansion import expanded
from kestrelc.runtime.vector.seal_bridge import SealRing

N = 2048
CHAIN = VECTOR.sized(outline(N, 4, 50, 50), 2).chain
MIXED = replace(CHAIN, levels=tuple(primes_below(bits, 9, N)[-1:] for bits in (50, 30, 48, 41, 49)))


class Pair:
    """SEAL and the engine at one level, and ciphertexts with the same residues in both."""

    def __init__(self, chain, level, kind):
        self.level, self.rows, self.kind = level, chain.rows(level), kind
        self.primes, self.rng = (
            chain.primes[self.rows.start : self.rows.stop],
            np.random.default_rng(level),
        )
        self.theirs, self.he = SealRing(N, self.primes), Arithmetic(N, chain, (), 0)

    def residues(self):
        q = self.theirs.primes
        if self.kind == "random":
            return self.rng.integers(0, q, (len(q), N))
        return np.choose(self.rng.integers(0, 4, (len(q), N)), [q // 2, q // 2 + 1, q - 1, 0 * q])

    def ours(self, rows):
        return poly(rows, self.primes, self.rows.start)

    def both(self, as_values=True):
        polys = np.stack([self.residues(), self.residues()])
        return self.theirs.ciphertext(polys, 1.0, as_values), Cipher(
            tuple(map(self.ours, polys)), self.level
        )

    def seal(self, operation, *operands):
        getattr(self.theirs.evaluator, operation)(
            *operands, result := self.theirs.seal.Ciphertext()
        )
        return result

    def check(self, theirs, ours):
        found = np.array(played(self.he.tape, *ours), np.int64)
        found %= self.theirs.primes[: found.shape[1]]
        assert np.array_equal(found.reshape(-1, N), self.theirs.rows(theirs, found.size // N))


@pytest.fixture(
    params=[(c, level) for c in (CHAIN, MIXED) for level in range(5)], ids=lambda x: x[1]
)
def pair(request):
    chain, level = request.param
    return Pair(chain, level, "extreme" if (level + (chain is MIXED)) % 2 else "random")


def test_transforms(pair):
    theirs, ours = pair.both(as_values=False)
    for x in ours.polys:
        pair.he.tape.to_values(x, pair.rows)
    pair.check(pair.seal("transform_to_ntt", theirs), ours.polys)
    theirs, ours = pair.both()
    results = [pair.he.tape.to_coefficients(x, pair.rows) for x in ours.polys]
    pair.check(pair.seal("transform_from_ntt", theirs), results)


def test_sums_and_products(pair):
    (a, x), (b, y), he, level = pair.both(), pair.both(), pair.he, pair.level
    pair.check(pair.seal("add", a, b), he.sum(level, (x, 1), (y, 1)).polys)
    pair.check(pair.seal("sub", a, b), he.sum(level, (x, 1), (y, -1)).polys)
    (product,) = he.combine(level, [Combination([(y, 1)], [(x, y)])])
    pair.check(pair.seal("add", pair.seal("multiply", a, b), b), product.polys)
    plain = pair.residues()
    weighted = [he.tape.sum([(half, pair.ours(plain))], pair.rows) for half in x.polys]
    pair.check(pair.seal("multiply_plain", a, pair.theirs.plaintext(plain)), weighted)


@pytest.mark.parametrize("chain", [CHAIN, MIXED], ids=["largest", "mixed"])
@pytest.mark.parametrize("level", range(1, 5))
def test_rescales(chain, level):
    pair = Pair(chain, level, "extreme")
    ring, seal = pair.theirs, pair.theirs.seal
    ring.context = seal.SEALContext(
        ring.context.key_context_data().parms(), True, seal.SEC_LEVEL_TYPE.NONE
    )
    ring.evaluator = seal.Evaluator(ring.context)
    # The coefficients are the extreme ones, since those are what is rounded.
    theirs, ours = pair.both(as_values=False)
    theirs.scale = 2.0**60
    for x in ours.polys:
        pair.he.tape.to_values(x, pair.rows)
    rescaled = pair.seal("rescale_to_next", pair.seal("transform_to_ntt", theirs))
    pair.check(rescaled, pair.he.rescaled(ours, level).polys)


@pytest.mark.parametrize("element", [3, 81, 2 * N - 3, 2 * N - 1])
def test_automorphisms(element):
    """SEAL also switches keys, which depends on the mask alone, and so cancels in a difference."""
    pair, mask = Pair(MIXED, 4, "random"), np.ones((5, N), np.int64)
    ring, keys, body = pair.theirs, pair.theirs.seal.GaloisKeys(), pair.residues()
    ring.seal.KeyGenerator(ring.context).create_galois_keys([element], keys)
    turned = (
        pair.seal("apply_galois", ring.ciphertext(np.stack([x, mask])), element, keys)
        for x in (body, 0 * body)
    )
    with_body, without = (ring.rows(x, 10)[:5] for x in turned)
    pair.he.tape.sums(
        [ours := pair.he.tape.new(pair.rows)], [[(pair.ours(body), 1)]], pair.rows, element
    )
    (found,) = played(pair.he.tape, ours)
    assert not ((with_body - without - found.astype(np.int64)) % ring.primes).any()


@pytest.mark.parametrize("size", [1024, 2048, 4096, 1 << 15])
def test_seeds_expand_as_in_seal(size):
    # About one word in 30,000 is drawn again under these primes, so each case meets several.
    step = 2 * size
    primes = [*primes_below(50, 2, size), *primes_below(30, 1, size)]
    primes += [
        q
        for q in range(int(2**49.9) // step * step + 1, 2**50, step)[:400]
        if pow(2, q - 1, q) == 1
    ][:5]
    ring = SealRing(size, primes)
    encryptor = ring.seal.Encryptor(ring.context, ring.seal.KeyGenerator(ring.context).secret_key())
    for _ in range(max(2, 32768 // size)):
        seeded, loaded = encryptor.encrypt_zero_symmetric(), ring.seal.Ciphertext()
        body, seed = ring.seeded(seeded)
        with secret_file() as (_, name):
            seeded.save(name)
            loaded.load(ring.context, name)
        (ours,) = expanded(size, primes, [Encrypted(range(len(primes)), body, seed)])
        assert np.array_equal(ours.mask.astype(np.int64) % ring.primes, ring.carried(loaded))

"""The vector engine as a target. The rates are fitted to two cores with AVX-512."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise

from kestrelc.ir.chain import Chain, SwitchingKey
from kestrelc.ir.security import SECURE_BITS, SPARSE_RING, is_secure
from kestrelc.ir.spec import Bootstrapping, Parameters, refreshed_level
from kestrelc.ir.tensor import Array
from kestrelc.targets import primes
from kestrelc.targets import vector_bootstrap as bootstrap
from kestrelc.targets.costs import Costs, Rates
from kestrelc.targets.target import KeyBytes, KeyDemand, Noise, Target, noise_unit

RATES = Rates(60e-6, 4e-6, 21e-6, 12e-6, 4.5e-6, 22e-6, call=6e-6)
# The kernels hold residues in doubles. A larger level is two primes, and below PAIRED_BITS too few
# pairs have a product near the scale.
PRIME_BITS, PAIRED_BITS = 50, 56
# How much the special primes exceed a digit, which keeps the key's noise below the rounding.
MARGIN_BITS = 5
MOST_SPECIAL_PRIMES = 16
# The largest errors of a bootstrap's reduction: from noise on ring 2^16, and from its fit.
REDUCTION_NOISE, FIT_ERROR = 2.0**-21.5, 2.0**-22.5


class _Fused(Costs):
    """A division by the special primes is put off, to be shared by a sum or with a rescale."""

    @property
    def summed_mod_down(self) -> float:
        return 0.3 * self.mod_down

    @property
    def rescale_switched(self) -> float:
        return 0.0

    @property
    def add_term(self) -> float:
        return 0.0

    @property
    def times_i(self) -> float:
        return self.mul_plain

    def encode(self, period: int) -> float:
        transform = 1.3 * self.rates.transform * 2 * period / self.ring_dim
        return self._work(self.primes * transform, 2) + self.reread(period)

    def reread(self, period: int) -> float:
        return self._work(self.primes * self.rates.key_product * 2 * period / self.ring_dim, 0)

    def plaintext_bytes(self, period: int) -> int:
        return 16 * period * self.primes


class VectorTarget(Target):
    name = "vector"
    baby_step_share = 0.45
    short_plaintexts = True
    least_bootstrap_levels = bootstrap.REDUCTION_LEVELS + 6
    # The reduction is periodic in each slot by itself, and rises for a quarter of its period.
    bootstrap_reach = bootstrap.RATIO / 4

    def scale_choices(self, p: Parameters, headroom: int) -> Sequence[int]:
        """A bootstrap raises from one prime."""
        every = super().scale_choices(p, headroom)
        if p.bootstrapping:
            return [bits for bits in every if bits + headroom <= PRIME_BITS]
        return [bits for bits in every if not PRIME_BITS < bits < PAIRED_BITS]

    def switching_choices(self, levels: int) -> Sequence[int]:
        """The number of special primes. Digits are as large as those allow."""
        return range(1, min(levels + 2, MOST_SPECIAL_PRIMES) + 1)

    def sized(self, p: Parameters, switching: int) -> Parameters | None:
        return _sized(replace(p, digits=1, special_primes=switching, primes=(), chain=None))

    def highest_level(self, p: Parameters) -> int:
        """The primes above a bootstrap's result are not near the scale."""
        return refreshed_level(p) if p.bootstrapping else p.levels

    def costs(self, p: Parameters, level: int) -> Costs:
        assert p.chain is not None
        level = min(max(level, 0), p.levels)
        digits = tuple(map(len, p.chain.digits(level)))
        return _Fused(RATES, p.ring_dim, digits, p.chain.special_counts[level])

    def noise(self, p: Parameters) -> Noise:
        """Every division rounds to the nearest. Constants round at random: variance 1/6."""
        assert p.chain is not None
        n, unit = p.ring_dim, noise_unit(p)
        from_key = 3.24 * n * math.sqrt(_digit_variance(p.chain) / 2)
        return Noise(
            encoding=math.sqrt(n / 12) * unit,
            fresh=3.3 * math.sqrt(n / 2) * unit,
            rescale=n / 6 * unit,
            key_switch=math.hypot(n / 6, from_key) * unit,
            spike=0.0,
            biased=False,
        )

    def keys(self, p: Parameters, demand: KeyDemand) -> tuple[SwitchingKey, ...]:
        """Those with the same rows are together, so that the client makes them together."""
        chain, own = p.chain, bootstrap.key_uses(p, p.slots) if p.bootstrapping else ()
        assert chain is not None
        keys = chain.keys_for({*demand.uses, *own})
        return tuple(sorted(keys, key=lambda key: (key.level, chain.kind(key)[::-1])))

    def key_bytes(self, p: Parameters, demand: KeyDemand) -> KeyBytes:
        """Half of each is sent as a seed, and the other half without its leading zeros."""
        chain, sent, loaded = p.chain, 0, 0
        assert chain is not None
        for key in self.keys(p, demand):
            rows, digits = (
                chain.extended_rows(key.level, key.element),
                chain.digits(key.level, key.element),
            )
            sent += len(digits) * sum(chain.primes[j].bit_length() for j in rows) * p.ring_dim // 8
            loaded += len(digits) * len(rows) * 16 * p.ring_dim
        return KeyBytes(sent, loaded)

    def scratch_bytes(self, p: Parameters, live_bytes: int) -> int:
        """Roots of unity, partial results, and the diagonals of a bootstrap."""
        assert p.chain is not None
        rows, diagonals = 16 * len(p.chain.primes), 0
        if settings := p.bootstrapping:
            stages = bootstrap.to_coefficients(settings, p.slots)
            stages += bootstrap.to_slots(settings, p.slots, p.levels)
            rows *= 3
            for x in stages:
                costs = self.costs(p, x.level)
                wider = 1 + costs.special / costs.primes
                diagonals += int(x.diagonals * wider * costs.plaintext_bytes(1 << x.high))
        return 8 * p.ring_dim * rows + live_bytes // 3 + diagonals

    def bootstrap_outlines(self, p: Parameters, max_levels: int | None) -> list[Parameters]:
        """For a few scales: the longest chain that leaves room for five special primes, and
        shorter ones, where everything is cheaper."""
        found = []
        if p.security_bits and p.ring_dim < SPARSE_RING:
            return []
        for scale_bits, input_level in ((36, 2), (40, 2), (45, 2), (45, 3)):
            outlines = (
                bootstrap_outline(p, scale_bits, usable, input_level) for usable in range(24, 1, -1)
            )
            fitting = [x for x in outlines if x and x.levels <= (max_levels or x.levels)]
            shorter = [x for x in fitting[2:] if refreshed_level(x) - input_level in (6, 10, 14)]
            found += fitting[:1] + shorter * (input_level == 2)
        return found

    def bootstrap_seconds(self, p: Parameters, real: bool) -> float:
        settings, top = p.bootstrapping, self.costs(p, p.levels)
        assert settings is not None
        seconds = (1 + len(bootstrap.trace_steps(p.ring_dim, p.slots))) * top.key_switch
        stages = bootstrap.to_coefficients(settings, p.slots) + bootstrap.to_slots(
            settings, p.slots, p.levels
        )
        for stage in stages:
            costs, giants = self.costs(p, stage.level), stage.diagonals // stage.babies
            seconds += giants * (costs.key_switch - costs.mod_down / 2 + costs.add) + costs.mod_down
            seconds += (stage.babies - 1) * costs.key_product
            seconds += stage.diagonals * (costs.mul_plain + costs.reread(1 << stage.high))
        middle = self.costs(p, refreshed_level(p) + bootstrap.SQUARINGS + 3)
        reduction = 15 * (middle.key_switch + middle.mul + middle.add) + 4 * middle.rescale
        return seconds + (1 if real else 2) * reduction

    def bootstrap_noise(self, p: Parameters) -> float:
        """From the reduction, the rounding of the diagonals, and the last rescale."""
        assert p.bootstrapping is not None
        reduction = REDUCTION_NOISE * p.ring_dim / 2**16 / math.sqrt(p.ring_dim // (2 * p.slots))
        rounding, rescale = 2.0 ** -(p.bootstrapping.precision + 0.5), 10 * self.noise(p).rescale
        return float(math.hypot(reduction, rounding, rescale) + FIT_ERROR) / 5

    def largest_shrink(self, p: Parameters) -> int:
        return bootstrap.largest_shrink(p)

    def bootstrapped(self, p: Parameters, slots: Array) -> Array | None:
        return bootstrap.reduced(slots.real) + 1j * bootstrap.reduced(slots.imag)


def bootstrap_outline(
    p: Parameters, scale_bits: int, usable: int, input_level: int = 2
) -> Parameters | None:
    """`p` with `usable` levels between bootstraps, or None if no secure chain has that many."""
    # Four bits of the slots a stage keep the keys few, and 22 bits is all that the reduction gives.
    transform_levels, precision = (
        max(1, math.ceil((p.slots.bit_length() - 2) / 4)),
        min(22, scale_bits - 17),
    )
    settings = Bootstrapping(
        transform_levels, 1, precision, input_level, bootstrap.REDUCTION_LEVELS
    )
    levels = input_level + usable + bootstrap.REDUCTION_LEVELS + transform_levels
    p = replace(
        p, levels=levels, scale_bits=scale_bits, first_bits=scale_bits + 5, bootstrapping=settings
    )
    sized = VectorTarget().sized(p, 5)
    return sized if sized and (is_secure(sized) or not p.security_bits) else None


def _level_primes(p: Parameters) -> list[tuple[int, ...]] | None:
    n, own = p.ring_dim, refreshed_level(p) if p.bootstrapping else p.levels
    levels: list[tuple[int, ...]]
    if p.scale_bits > PRIME_BITS:
        levels = primes.paired(n, p.scale_bits, own)
    elif p.scale_bits == PRIME_BITS:
        levels = [(prime,) for prime in primes.below(n, PRIME_BITS, own)[::-1]]
    else:
        levels = [(prime,) for prime in primes.around(n, p.scale_bits, own)]
    sizes = [p.first_bits, *(bootstrap.level_bits(p) if p.bootstrapping else ())]
    if max(sizes[1:], default=0) > PRIME_BITS:
        return None
    for bits in sizes:
        taken = {prime for level in levels for prime in level}
        levels += (
            primes.paired(n, bits, 1, taken)
            if bits > PRIME_BITS
            else [tuple(primes.below(n, bits, 1, taken))]
        )
    return [levels[own], *levels[:own], *levels[own + 1 :]] if len(levels) == p.levels + 1 else None


def _digit_sizes(bits: list[float], capacity: float) -> list[int]:
    sizes, room = list[int](), 0.0
    for size in bits:
        if size > room:
            sizes, room = [*sizes, 0], capacity
        sizes[-1], room = sizes[-1] + 1, room - size
    return sizes


@lru_cache(maxsize=4096)
def _sized(p: Parameters) -> Parameters | None:
    """The special primes are as large as security allows, and then as small as the digits do."""
    if (levels := _level_primes(p)) is None:
        return None
    flat = [prime for level in levels for prime in level]
    bits, count = [math.log2(prime) for prime in flat], p.special_primes
    spare = SECURE_BITS.get(p.ring_dim, 0) - sum(bits) - 0.01 if p.security_bits else math.inf
    # Too little room gives the smallest chain, which the caller finds to be insecure.
    capacity = max(
        max(bits), count * math.floor(min(PRIME_BITS, spare / count)) - MARGIN_BITS + 0.01
    )
    sizes = _digit_sizes(bits, capacity)
    starts = list(accumulate(sizes, initial=0))

    def largest_digit(stop: int) -> float:
        return max(sum(bits[a : min(b, stop)]) for a, b in pairwise(starts))

    special_bits = math.ceil((largest_digit(len(bits)) + MARGIN_BITS - 0.02) / count)
    if p.bootstrapping:
        # One of them alone must outweigh the first prime, for the sparse secret's keys.
        special_bits = max(special_bits, p.first_bits)
    if not primes.least_scale_bits(p.ring_dim, p.levels + count) <= special_bits <= PRIME_BITS:
        return None
    needs = (largest_digit(stop) + MARGIN_BITS - 0.02 for stop in accumulate(map(len, levels)))
    counts = tuple(math.ceil(need / special_bits) for need in needs)
    special = tuple(primes.below(p.ring_dim, special_bits, count, flat))
    if counts[-1] < count:
        return None
    chain = Chain(special, tuple(levels), tuple(sizes), counts)
    return replace(p, digits=len(sizes), primes=tuple(map(math.prod, levels)), chain=chain)


@lru_cache(maxsize=4096)
def _digit_variance(chain: Chain) -> float:
    """Of a coefficient of the raised digits over the special primes, at the worst level."""

    def at(level: int) -> float:
        special = chain.modulus(chain.special_rows(level))
        return sum(len(x) / 12 * (chain.modulus(x) / special) ** 2 for x in chain.digits(level))

    return max(map(at, range(len(chain.levels))))

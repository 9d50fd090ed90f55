"""Searches approximations, rings and layouts for the plan with the lowest predicted time."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial

from kestrelc.ir.order import key_switches
from kestrelc.ir.security import SECURE_BITS, SPECIAL_BITS
from kestrelc.ir.slot_graph import SlotGraph
from kestrelc.ir.spec import Parameters
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.options import Options
from kestrelc.passes.pack import MAX_COPY_BITS, pack
from kestrelc.passes.pack.blocks import find_blocks
from kestrelc.passes.pack.layout import UnsupportedError, width
from kestrelc.passes.pack.ranking import CLOSE, ranked_shapes, upload_penalty
from kestrelc.passes.pack.shapes import Shape
from kestrelc.passes.pack.structure import Structure, is_product, is_projection, is_upload
from kestrelc.passes.schedule import (
    Schedule,
    bootstrap_outlines,
    outline,
    with_bootstraps,
    with_drift_freed,
    without_bootstraps,
)
from kestrelc.passes.schedule.choose_parameters import NoParametersError
from kestrelc.targets import TARGETS
from kestrelc.targets.primes import least_scale_bits

INSECURE_RINGS = (1 << 10, 1 << 11)
# By default a request has this many ciphertexts, or one for each so many numbers if that is more.
FREE_UPLOADS, NUMBERS_PER_UPLOAD = 12, 12288
# A chain this short always beats bootstrapping.
SHALLOW = 30
# A ring is too small for a value that it would cut into more ciphertexts than this.
MAX_TILES = 128
# Past this many operands, a packing takes long enough that only the likeliest are tried.
LARGE = 20_000
# Half the key switches outweighs 9% of predicted time, which is within the cost model's error.
FEWER_SWITCHES = 1 / 8


class Variant:
    """One choice of approximations, and its packings."""

    def __init__(self, fitted: TensorGraph, budget: float, options: Options) -> None:
        # Packing adds cleartext nodes, so it works on a copy.
        self.graph, self.budget, self.options = fitted.rewrite(), budget, options
        self.structure = Structure(self.graph)
        self.blocks = find_blocks(self.graph, self.structure)
        self.secrets = [node for node in self.graph if node.info.secret]
        self.projects = any(map(is_projection, self.secrets))
        self.shapes, self.packed = cache(self._shapes), cache(self._packed)
        depth: dict[Value, int] = {}
        for node in self.secrets:
            own = (
                node["fit"].depth
                if "fit" in node.attrs
                else is_product(node) or is_projection(node)
            )
            depth[node] = own + max((depth.get(arg, 0) for arg in node.args), default=0)
        self.least_levels = max(depth.values())

    def elements(self, node: Value, padded: bool = False) -> int:
        sizes = [self.graph.sizes[axis] for axis in node.info.axes]
        return 1 << sum(map(width, sizes)) if padded else math.prod(sizes)

    def max_upload(self, slots: int) -> int:
        numbers = sum(self.elements(node) for node in self.secrets if is_upload(node))
        usual = max(FREE_UPLOADS, math.ceil(numbers / min(NUMBERS_PER_UPLOAD, 1.5 * slots)))
        return self.options.max_upload or usual

    def _shapes(self, ring_dim: int, slots: int) -> list[tuple[Shape, ...]]:
        """One shape for each block: all the best, then all the second best, and last the grids."""
        p = outline(ring_dim, slots, min(self.least_levels + 2, 40), 40, self.options)
        p = TARGETS[p.target].typical(p)
        most = self.max_upload(slots)
        ranked = [ranked_shapes(x, self.graph.sizes, p, most) for x in self.blocks]
        ranks = range(max(map(len, ranked), default=1) - 1)
        likely = [tuple(shapes[min(rank, len(shapes) - 2)] for shapes in ranked) for rank in ranks]
        return [*likely, tuple(shapes[-1] for shapes in ranked)]

    def _packed(
        self, slots: int, shapes: tuple[Shape, ...], thrifty: bool, short: bool
    ) -> SlotGraph | None:
        plans = list(zip(self.blocks, shapes, strict=True))
        attempt = partial(pack, self.graph, self.structure, plans, slots, thrifty, self.options)
        packed = None
        for copy_bits in reversed(range(1 + MAX_COPY_BITS * self.projects)):
            with suppress(UnsupportedError):
                packed = attempt(copy_bits, short)
            if packed is None or len(packed.find("upload")) <= self.max_upload(slots):
                break
        return packed

    def _periods(self, shapes: tuple[Shape, ...]) -> list[bool]:
        """Whether to keep diagonals of weights short. With no attention to say, both are tried."""
        if shapes or not (self.projects and TARGETS[self.options.target].short_plaintexts):
            return [any(shape.short_diagonals for shape in shapes)]
        return [False, True]

    def packings(
        self, ring_dim: int, slots: int, thrifty: bool, last_resort: bool = True
    ) -> Iterator[SlotGraph]:
        listed = self.shapes(ring_dim, slots)
        listed = list(dict.fromkeys(listed if last_resort else listed[:-1] or listed))
        found = (
            self.packed(slots, shapes, thrifty, short)
            for shapes in listed
            for short in self._periods(shapes)
        )
        return (packed for packed in found if packed is not None)


@dataclass(frozen=True, eq=False)
class Candidate:
    variant: Variant
    schedule: Schedule
    thrifty: bool

    @cached_property
    def score(self) -> float:
        packed, switches = self.schedule.packed, sum(map(key_switches, self.schedule.scheduled))
        penalty = upload_penalty(len(packed.find("upload")), self.variant.max_upload(packed.slots))
        return self.schedule.seconds * float(penalty * (1 + switches) ** FEWER_SWITCHES)

    @property
    def ring(self) -> int:
        return self.schedule.parameters.ring_dim

    @property
    def large(self) -> bool:
        return sum(len(node.args) for node in self.schedule.packed) > LARGE


class Search:
    def __init__(
        self, variants: list[Variant], options: Options, progress: Callable[[str], None]
    ) -> None:
        self.variants, self.options, self.progress = variants, options, progress
        self.failures: list[NoParametersError] = []
        self._freed = lru_cache(1)(with_drift_freed)

    def best(self) -> Candidate:
        """Raises the failure that is easiest to mend if there is no plan."""
        found = self._leveled()
        levels = min((x.schedule.parameters.levels for x in found), default=math.inf)
        if levels > SHALLOW and (found or not self._too_noisy()):
            found += self._bootstrapped()
        if found:
            return min(found, key=lambda x: x.score)
        order = ["upload", "memory", "levels", "noise", "ring", "size"]
        failures = self.failures or [NoParametersError("size")]
        raise min(failures, key=lambda failure: (order.index(failure.limit), failure.needed))

    def exists(self) -> bool:
        """Whether `best` would find a plan, at a fraction of its cost."""
        if any(map(self._on_smallest_rings, self.variants)):
            return True
        return not self._too_noisy() and any(self._with_late_bootstraps())

    def _too_noisy(self) -> bool:
        """Bootstraps only add noise, so they cannot help where noise alone stood in the way."""
        return {failure.limit for failure in self.failures} == {"noise"}

    def _attempt(
        self, variant: Variant, thrifty: bool, schedule: Callable[[], Schedule]
    ) -> list[Candidate]:
        try:
            made = schedule()
            uploads = len(made.packed.find("upload"))
            if self.options.max_upload and uploads > self.options.max_upload:
                raise NoParametersError("upload", uploads)
        except NoParametersError as failure:
            self.failures.append(failure)
            return []
        return [Candidate(variant, made, thrifty)]

    def _rings(self, variant: Variant) -> list[int]:
        largest = max(map(variant.elements, variant.secrets))
        rings = [*INSECURE_RINGS * self.options.insecure, *SECURE_BITS]
        return [ring for ring in rings if largest <= MAX_TILES * ring // 2 or ring >= 1 << 16]

    def _leveled(self) -> list[Candidate]:
        found: list[Candidate] = []
        for variant in self.variants:
            found += self._on_smallest_rings(variant)
            if found and found[0].large:
                return found
        ranked = sorted(found, key=lambda x: x.score)
        # The runner-up may differ in its approximations alone, so the next ring has a turn too.
        others = [
            x for x in ranked if x.ring != ranked[0].ring and x.score < CLOSE * ranked[0].score
        ]
        for leader in dict.fromkeys([*ranked[:2], *others[:1]]):
            found += self._on_ring(leader.variant, leader.ring, True)
        return found

    def _on_smallest_rings(self, variant: Variant) -> list[Candidate]:
        found: list[Candidate] = []
        levels = variant.least_levels
        for ring in self._rings(variant):
            least_bits = (levels + 1) * (least_scale_bits(ring, levels) + 2) + SPECIAL_BITS
            if self.options.insecure or least_bits <= SECURE_BITS[ring]:
                found += self._on_ring(variant, ring, False)
            # Once everything fits one ciphertext many times over, a larger ring only costs more.
            roomy = 64 * max(variant.elements(x, padded=True) for x in variant.secrets) <= ring
            if found and (len(found) > 1 or roomy or found[0].large):
                break
        return found

    def _on_ring(self, variant: Variant, ring: int, thorough: bool) -> list[Candidate]:
        """The first plan that works on this ring, or all on the short list."""
        self.progress(f"packing for ring 2^{width(ring)}")
        found: list[Candidate] = []
        for thrifty in (False, True):
            before = len(self.failures)
            for packed in variant.packings(ring, ring // 2, thrifty, last_resort=not thorough):
                for eager in (False, True)[: 1 + (thorough and len(packed) < 2000)]:
                    plan = partial(
                        without_bootstraps, packed, ring, eager, variant.budget, self.options
                    )
                    found += self._attempt(variant, thrifty, plan)
                if found and not thorough:
                    break
                if not found and len(packed) > 500:
                    # Other layouts may need less memory. Only the thriftiest are worth trying.
                    limit, hopeful = (
                        self.failures[-1].limit,
                        thrifty and variant is self.variants[0],
                    )
                    if limit in ("ring", "noise") or (limit == "memory" and not hopeful):
                        break
            if not any(failure.limit == "memory" for failure in self.failures[before:]):
                break
        return found

    def _with_late_bootstraps(self) -> Iterator[Candidate]:
        for variant in self.variants:
            fitting = max(variant.elements(node, padded=True) for node in variant.secrets)
            for ring in self._rings(variant)[:2] if self.options.insecure else (1 << 16, 1 << 17):
                for slots in sorted({min(max(fitting << more, 16), ring // 2) for more in (0, 2)}):
                    chains = bootstrap_outlines(ring, slots, self.options)
                    packed = next(variant.packings(ring, slots, True), None) if chains else None
                    for p in chains if packed else ():
                        assert packed is not None
                        self.progress(f"placing bootstraps on ring 2^{width(ring)}")
                        yield from self._with_bootstraps(variant, packed, p, False)

    def _bootstrapped(self) -> list[Candidate]:
        """Ranks plans by a quick placement, and then places the best few properly."""
        ranked = sorted(self._with_late_bootstraps(), key=lambda x: x.score)
        few = ranked[: 1 if ranked and len(ranked[0].schedule.packed) > 1000 else 3]
        return [
            placed
            for x in few
            for placed in self._with_bootstraps(
                x.variant, x.schedule.packed, x.schedule.parameters, True
            )
        ]

    def _with_bootstraps(
        self, variant: Variant, packed: SlotGraph, p: Parameters, optimal: bool
    ) -> list[Candidate]:
        plan = partial(
            with_bootstraps, packed, p, optimal, variant.budget, self.options, self._freed
        )
        return self._attempt(variant, True, plan)

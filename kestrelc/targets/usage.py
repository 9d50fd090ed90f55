"""The time and memory that running a scheduled slot graph takes."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache, partial

from kestrelc.ir.order import execution_order
from kestrelc.ir.slot_graph import Cipher, Clear, SlotGraph, clears
from kestrelc.ir.spec import Parameters
from kestrelc.targets import target_of
from kestrelc.targets.target import KeyDemand

# Python, the libraries, and what malloc holds on to.
BASE_BYTES = 600 << 20
# Beyond this, keeping encoded constants saves less time than the memory is worth.
MAX_CACHE_BYTES = 3 << 30
_SWITCHING = ("rotate", "sum_rotations", "relinearize", "conjugate")


@dataclass(frozen=True)
class Usage:
    """Everything about a graph on one ring that its time and memory depend on, but its primes."""

    # How often each kind of work is done: by stage, name of a `Costs` property, and level.
    work: Counter[tuple[str, str, int]]
    # Distinct encoded constants by level and period, and their uses by stage, level and period.
    constants: Counter[tuple[int, int]]
    constant_uses: Counter[tuple[str, int, int]]
    # Likewise the uses of a request's public vectors.
    public_uses: Counter[tuple[str, int, int]]
    # The most polynomials, counted level by level, that are alive at once.
    peak_primes: int
    keys: KeyDemand

    @staticmethod
    def of(graph: SlotGraph, ring_dim: int) -> "Usage":
        work: Counter[tuple[str, str, int]] = Counter()
        uses, public_uses = Counter[tuple[str, int, int]](), Counter[tuple[str, int, int]]()
        constants: set[tuple[Clear, int]] = set()
        hoisted: set[Cipher] = set()
        for node in graph:
            stage, level = node.info.stage, node.args[0].info.level if node.args else 0
            for kind, count in _work(graph, node, hoisted).items():
                work[stage, kind, node.info.level if kind == "add" else level] += count
            for clear in clears(node.op, node.attrs):
                if clear.public:
                    public_uses[stage, level, graph.slots] += 1
                elif clear.vector or node.op == "offset":
                    constants.add((clear, level))
                    uses[stage, level, _period(clear)] += 1
        return Usage(
            work,
            Counter((level, _period(clear)) for clear, level in constants),
            uses,
            public_uses,
            _peak_primes(graph),
            KeyDemand.of(graph, ring_dim),
        )

    def working_bytes(self, p: Parameters) -> int:
        target = target_of(p)
        primes_per_level = target.costs(p, p.levels).primes / (p.levels + 1)
        live = int(8 * p.ring_dim * self.peak_primes * primes_per_level)
        coefficients = sum(16 * period * count for (_, period), count in self.constants.items())
        others = target.scratch_bytes(p, live) + coefficients * target.short_plaintexts
        return BASE_BYTES + target.key_bytes(p, self.keys).loaded + live + others

    def constant_bytes(self, p: Parameters) -> int:
        return sum(
            count * target_of(p).costs(p, level).plaintext_bytes(period)
            for (level, period), count in self.constants.items()
        )

    def cache_bytes(self, p: Parameters, max_memory: int) -> int:
        return max(
            0, min(self.constant_bytes(p), MAX_CACHE_BYTES, max_memory - self.working_bytes(p))
        )

    def stage_seconds(self, p: Parameters, max_memory: int) -> dict[str, float]:
        seconds: dict[str, float] = defaultdict(float)
        costs, each = cache(partial(target_of(p).costs, p)), cache(partial(_seconds, p))
        missed = 1 - self.cache_bytes(p, max_memory) / max(self.constant_bytes(p), 1)
        for (stage, kind, level), count in self.work.items():
            seconds[stage] += count * each(kind, level)
        for uses, share in ((self.constant_uses, missed), (self.public_uses, 1)):
            for (stage, level, period), count in uses.items():
                at = costs(level)
                seconds[stage] += count * (
                    share * at.encode(period) + (1 - share) * at.reread(period)
                )
        return seconds


def _period(clear: Clear) -> int:
    return 1 << clear.vector.mask.bit_length() if clear.vector else 1


def _seconds(p: Parameters, kind: str, level: int) -> float:
    if kind.startswith("bootstrap"):
        return target_of(p).bootstrap_seconds(p, kind == "bootstrap_real")
    return float(getattr(target_of(p).costs(p, level), kind))


def overhead(graph: SlotGraph, p: Parameters) -> float:
    """A run's time over that of its operations.

    Those on the longest chain may have nothing to run beside, and are then split over the cores.
    """
    finished: dict[Cipher, float] = {}
    total, hoisted, target, each = 0.0, set[Cipher](), target_of(p), cache(partial(_seconds, p))
    for node in graph:
        level = node.args[0].info.level if node.args else 0
        own = sum(n * each(kind, level) for kind, n in _work(graph, node, hoisted).items())
        finished[node] = own + max((finished[arg] for arg in node.args), default=0)
        total += own
    return 1 + target.paging + target.splitting * max(finished.values()) / total if total else 1.0


def _work(graph: SlotGraph, node: Cipher, hoisted: set[Cipher]) -> dict[str, int]:
    op, terms = node.op, len(node.args)
    if op == "rotate":
        first = node.args[0] not in hoisted
        hoisted.add(node.args[0])
        summed = all(user.op in ("weighted", "add") for user in graph.users(node))
        return {"hoist": first, "key_product": 1, "summed_mod_down" if summed else "mod_down": 1}
    if op == "sum_rotations":
        return {
            "hoist": 1,
            "key_product": node["count"] - 1,
            "add_term": node["count"],
            "mod_down": 1,
        }
    if op in ("relinearize", "conjugate"):
        return {"key_switch": 1}
    if op == "product":
        return {"mul": terms // 2, "add_term": terms // 2 - 1}
    if op == "weighted":
        return {"mul_plain": terms, "add_term": terms - 1}
    if op == "rescale":
        return {"rescale_switched" if node.args[0].op in _SWITCHING else op: 1}
    if op == "bootstrap":
        return {"bootstrap_real" if node.info.real else op: 1}
    if op == "times_i":
        return {op: 1}
    if op == "drop":
        return {"add_term": 1}
    return {} if op in ("upload", "reply") else {"add": max(terms, 2) - 1}


def _peak_primes(graph: SlotGraph) -> int:
    def primes(node: Cipher) -> int:
        return (node.info.level + 1) * node.info.size

    order = execution_order(graph)
    last_user = {arg: node for node in order for arg in node.args}
    alive = peak = sum(map(primes, graph.find("upload")))
    for node in (node for node in order if node.op != "upload"):
        alive += primes(node)
        peak = max(peak, alive)
        alive -= sum(primes(x) for x in set(node.args) if last_user[x] is node and x.op != "upload")
    return peak

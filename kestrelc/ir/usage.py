"""The order in which a scheduled slot graph runs, and what running it takes."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import groupby

from kestrelc.ir.cost import Costs, bootstrap_seconds, ciphertext_bytes, key_bytes
from kestrelc.ir.slot_graph import Cipher, Clear, SlotGraph, clears
from kestrelc.ir.spec import Parameters, rotation_steps

# Python, the libraries, and what malloc holds on to.
BASE_BYTES = 600 << 20
# Beyond this, keeping encoded constants saves less time than the memory is worth.
MAX_CACHE_BYTES = 3 << 30
# The time that OpenMP loses in splitting one operation, and that a first request spends on getting
# its memory, as shares of the work.
SPLITTING, PAGING = 0.2, 0.08


def execution_order(graph: SlotGraph) -> list[Cipher]:
    """Stage by stage, depth first, so that each ciphertext is made shortly before it is used."""
    users = {node: graph.users(node) for node in graph}
    done: dict[Cipher, None] = {}
    for _, run in groupby((x for x in graph if x.op != "upload"), lambda x: x.info.stage):
        stage = dict.fromkeys(run)
        pending = [x for x in reversed(stage) if not any(user in stage for user in users[x])]
        while pending:
            node = pending[-1]
            if missing := [arg for arg in reversed(node.args) if arg not in done]:
                pending += missing
            elif pending.pop() not in done:
                done[node] = None
                # Rotations of one ciphertext run together, to share a hoisting that is large.
                siblings = users[node.args[0]] if node.op == "rotate" else []
                pending += [x for x in siblings if x.op == "rotate" and x in stage]
                # A second sum of the same terms, or a reply, lets those terms go.
                pending += [x for x in users[node] if x in stage and _frees(x, done)]
    return list(done)


def _frees(node: Cipher, done: dict[Cipher, None]) -> bool:
    return (
        node.op == "weighted" and len(node.args) > 1 and all(arg in done for arg in node.args[::-1])
    )


def rotation_keys(graph: SlotGraph) -> list[int]:
    steps = {node["step"] for node in graph.find("rotate")}
    for node in graph.find("sum_rotations"):
        steps.update(rotation_steps(**node.attrs))
    return sorted(steps)


def key_switches(node: Cipher) -> int:
    """Each rotation counts, hoisted or not. Those inside a bootstrap do not."""
    switching = node.op in ("rotate", "relinearize", "conjugate")
    return node["count"] - 1 if node.op == "sum_rotations" else int(switching)


@dataclass(frozen=True)
class Usage:
    """Everything about a graph that its time and memory depend on, but for its parameters."""

    # How often each kind of work is done: by stage, name of a `Costs` property, and level.
    work: Counter[tuple[str, str, int]]
    # Distinct encoded constants, and how often they are used, by level.
    constants: Counter[int]
    constant_uses: Counter[tuple[str, int]]
    # The most polynomials, counted prime by prime, that are alive at once.
    peak_primes: int
    keys: int

    @staticmethod
    def of(graph: SlotGraph) -> "Usage":
        work: Counter[tuple[str, str, int]] = Counter()
        uses: Counter[tuple[str, int]] = Counter()
        constants: set[tuple[Clear, int]] = set()
        hoisted: set[Cipher] = set()
        for node in graph:
            stage, level = node.info.stage, node.args[0].info.level if node.args else 0
            for kind, count in _work(node, hoisted).items():
                work[stage, kind, node.info.level if kind == "add" else level] += count
            for clear in clears(node.op, node.attrs):
                if clear.public:
                    work[stage, "encode", level] += 1
                elif clear.vector or node.op == "offset":
                    constants.add((clear, level))
                    uses[stage, level] += 1
        keys = len(rotation_keys(graph)) + bool(graph.find("conjugate"))
        return Usage(
            work, Counter(level for _, level in constants), uses, _peak_primes(graph), keys
        )

    def working_bytes(self, p: Parameters, engine: str = "openfhe") -> int:
        scratch = (p.digits + 8) * (p.levels + 1 + p.special_primes)
        refreshing = 0.3 * key_bytes(p, 0) if p.bootstrapping else 0
        live = 8 * p.ring_dim * (self.peak_primes + scratch)
        return BASE_BYTES + key_bytes(p, self.keys, engine) + live + int(refreshing)

    def constant_bytes(self, p: Parameters) -> int:
        return sum(
            count * ciphertext_bytes(p, level + 1, 1) for level, count in self.constants.items()
        )

    def cache_bytes(self, p: Parameters, max_memory: int) -> int:
        return max(
            0, min(self.constant_bytes(p), MAX_CACHE_BYTES, max_memory - self.working_bytes(p))
        )

    def stage_seconds(self, p: Parameters, max_memory: int) -> dict[str, float]:
        seconds: dict[str, float] = defaultdict(float)
        missed = 1 - self.cache_bytes(p, max_memory) / max(self.constant_bytes(p), 1)
        for (stage, kind, level), count in self.work.items():
            seconds[stage] += count * _seconds(p, kind, level)
        for (stage, level), count in self.constant_uses.items():
            seconds[stage] += missed * count * Costs(p, level).encode
        return seconds


def _seconds(p: Parameters, kind: str, level: int) -> float:
    return bootstrap_seconds(p) if kind == "bootstrap" else float(getattr(Costs(p, level), kind))


def overhead(graph: SlotGraph, p: Parameters) -> float:
    """A run's time over that of its operations.

    Those on the longest chain may have nothing to run beside, and are then split over the cores.
    """
    finished: dict[Cipher, float] = {}
    total, hoisted = 0.0, set[Cipher]()
    for node in graph:
        level = node.args[0].info.level if node.args else 0
        own = sum(n * _seconds(p, kind, level) for kind, n in _work(node, hoisted).items())
        finished[node] = own + max((finished[arg] for arg in node.args), default=0)
        total += own
    return 1 + PAGING + SPLITTING * max(finished.values()) / total if total else 1.0


def _work(node: Cipher, hoisted: set[Cipher]) -> dict[str, int]:
    op, terms = node.op, len(node.args)
    if op == "rotate":
        first = node.args[0] not in hoisted
        hoisted.add(node.args[0])
        return {"hoist": first, "hoisted": 1}
    if op == "sum_rotations":
        return {"hoist": 1, "key_product": node["count"] - 1, "add": node["count"], "mod_down": 1}
    if op in ("relinearize", "conjugate"):
        return {"key_switch": 1}
    if op == "product":
        return {"mul": terms // 2, "add": terms // 2 - 1}
    if op == "weighted":
        return {"mul_plain": terms, "add": terms - 1}
    if op in ("rescale", "bootstrap"):
        return {op: 1}
    if op == "times_i":
        return {"encode": 1, "mul": 1}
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

"""Collects what the client must know from a scheduled graph."""

from collections import defaultdict
from dataclasses import replace

from kestrelc.ir.order import rotation_keys
from kestrelc.ir.placement import Part
from kestrelc.ir.slot_graph import SlotGraph, Source
from kestrelc.ir.spec import VERDICT_NOISE, Check, ClientSpec, Output, Packing, Reading, Step
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.targets import target_of
from kestrelc.targets.target import KeyDemand


class _Steps:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._index: dict[Value, int] = {}

    def of(self, node: Value) -> int:
        if node.op == "encrypt":
            return self.of(node.args[0])
        if node not in self._index:
            if node.op == "const":
                assert not node["weights"], "weights must not reach the client"
                step = Step(
                    "const", axes=node.info.axes, values=tuple(node["value"].array.ravel().tolist())
                )
            else:
                attrs = {name: value for name, value in node.attrs.items() if name != "dims"}
                step = Step(node.op, tuple(map(self.of, node.args)), attrs)
            self._index[node] = len(self.steps)
            self.steps.append(step)
        return self._index[node]


def check_of(guard: Value) -> Check:
    attrs = {name: value for name, value in guard.attrs.items() if name != "sure"}
    attrs["roles"] = dict(attrs.get("roles", ()))
    return Check(**attrs)


def _verdict_checks(verdict: Reading, slots: int) -> tuple[Check, Check]:
    advice = (
        "a value inside the program left its range. To learn which, run `kestrelc check` on the"
        " program with such an input; then add it to the --calibrate samples, or widen the promise"
    )
    own = Part((), slots - 1)
    # By the lowest bit of a slot's number that is set.
    others = [Part((), (2 << bit) - 1, 1 << bit) for bit in range(slots.bit_length() - 1)]
    zeros = replace(verdict, placement=(Part((), phase=1), *others))
    return (
        Check(
            "the guard's verdict",
            -VERDICT_NOISE,
            1 + 3 * VERDICT_NOISE,
            advice,
            None,
            (replace(verdict, placement=(own,)),),
        ),
        Check(
            "a slot beside the guard's verdict",
            -VERDICT_NOISE,
            VERDICT_NOISE,
            advice,
            None,
            (zeros,),
        ),
    )


def client_spec(
    graph: SlotGraph,
    source: TensorGraph,
    publics: list[Source],
    engines: tuple[str, ...],
    tolerance: float,
    rounding: float,
) -> ClientSpec:
    """With no program id yet. Uploads and replies are numbered in the graph's order."""
    p = graph.parameters
    assert p is not None
    steps, replies = _Steps(), graph.find("reply")

    def packing(made: Source, level: int = 0) -> Packing:
        return Packing(steps.of(made.value), made.placement, made.gain, level)

    readings: dict[Value, list[Reading]] = defaultdict(list)
    for index, reply in enumerate(replies):
        readings[reply["sink"]].append(Reading(index, reply["placement"], reply["gain"]))

    def check(guard: Value) -> Check:
        if guard in readings:
            return replace(check_of(guard), witnesses=tuple(readings[guard]))
        return replace(check_of(guard), step=steps.of(guard.args[0]))

    sinks = sorted([*graph.client_guards, *readings], key=lambda sink: sink.args[0].id)
    checks = tuple(check(sink) for sink in sinks if sink.op == "guard")
    for verdict in (readings[sink][0] for sink in sinks if sink.op == "verdict"):
        checks += _verdict_checks(verdict, p.slots)
    uploads = tuple(packing(node["source"], node.info.level) for node in graph.find("upload"))
    public_vectors = tuple(map(packing, publics))
    return ClientSpec(
        program_id="",
        engines=engines,
        parameters=p,
        rotations=tuple(rotation_keys(graph)),
        conjugates=bool(graph.find("conjugate")),
        sizes=source.sizes,
        inputs={node["name"]: node["dims"] for node in source.find("input", "public")},
        steps=tuple(steps.steps),
        uploads=uploads,
        public_vectors=public_vectors,
        reply_levels=tuple(node.info.level for node in replies),
        checks=checks,
        outputs={
            sink["name"]: Output(sink["dims"], tuple(readings[sink]))
            for sink in sorted(readings, key=lambda sink: sink.id)
            if sink.op == "output"
        },
        tolerance=tolerance,
        rounding=rounding,
        keys=target_of(p).keys(p, KeyDemand.of(graph, p.ring_dim)),
    )

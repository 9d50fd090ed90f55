"""Collects what the client must know from a scheduled graph."""

from collections import defaultdict

from kestrelc.ir.order import rotation_keys
from kestrelc.ir.slot_graph import SlotGraph, Source
from kestrelc.ir.spec import Check, ClientSpec, Output, Packing, Reading, Step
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
        return Check(
            **{**guard.attrs, "roles": dict(guard.attrs.get("roles", ()))},
            step=None if guard in readings else steps.of(guard.args[0]),
            witnesses=tuple(readings.get(guard, ())),
        )

    sinks = sorted([*graph.client_guards, *readings], key=lambda sink: sink.args[0].id)
    checks = tuple(check(sink) for sink in sinks if sink.op == "guard")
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

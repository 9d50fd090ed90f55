"""The encrypted part of a tensor graph, in layers from its inputs down to its outputs."""

from dataclasses import dataclass
from statistics import fmean

import networkx as nx

from kestrelc.ir.graph import Graph
from kestrelc.ir.tensor_graph import TensorInfo, Value
from kestrelc.report.numbers import interval

BOX_WIDTH, BOX_HEIGHT, ROW_HEIGHT, GAP = 136, 34, 58, 14
LONGEST_LABEL = 19
STYLES = {
    "input": "port",
    "output": "port",
    "poly": "fit",
    "inverse": "fit",
    "guard": "guard",
    "promise": "guard",
}
# A node in a layer: its own, or a later one that its value passes through on the way to a user.
Place = tuple[int, int]


@dataclass(frozen=True)
class Box:
    x: int
    y: int
    style: str
    heading: str
    detail: str
    tooltip: str


@dataclass(frozen=True)
class Diagram:
    width: int
    height: int
    boxes: list[Box]
    wires: list[str]
    box_width: int = BOX_WIDTH
    box_height: int = BOX_HEIGHT


def diagram(graph: Graph[TensorInfo]) -> Diagram:
    nodes = {node.id: node for node in graph if node.info.secret}
    dag: nx.DiGraph[int] = nx.DiGraph()
    dag.add_nodes_from(nodes)
    dag.add_edges_from((arg.id, i) for i in nodes for arg in nodes[i].args if arg.id in nodes)
    layers = _layers(dag)
    routes: nx.DiGraph[Place] = nx.DiGraph()
    routes.add_nodes_from(layers.items())
    for source, user in dag.edges:
        lane = [(source, layer) for layer in range(layers[source], layers[user])]
        nx.add_path(routes, [*lane, (user, layers[user])])
    widths = {(i, layer): BOX_WIDTH * (layers[i] == layer) for i, layer in routes}
    centres = _centres(routes, widths)
    wires = []
    for start, end in routes.edges:
        above, below = centres[start], centres[end]
        top, bottom = _top(start[1]), _top(end[1])
        bend = (top + BOX_HEIGHT + bottom) // 2
        wires.append(
            f"M{above},{top}v{BOX_HEIGHT}C{above},{bend} {below},{bend} {below},{bottom}",
        )
    return Diagram(
        width=max((centres[place] + widths[place] // 2 for place in routes), default=0) + GAP,
        height=_top(max(layers.values(), default=0)) + BOX_HEIGHT + GAP,
        boxes=[_box(nodes[i], centres[i, layers[i]], _top(layers[i])) for i in nodes],
        wires=wires,
    )


def _top(layer: int) -> int:
    return GAP + layer * ROW_HEIGHT


def _layers(dag: "nx.DiGraph[int]") -> dict[int, int]:
    layers = {i: layer for layer, row in enumerate(nx.topological_generations(dag)) for i in row}
    # A value sinks to just above its first user, which keeps the wires short.
    for i in reversed(list(dag)):
        layers[i] = min((layers[user] - 1 for user in dag.successors(i)), default=layers[i])
    return layers


def _centres(routes: "nx.DiGraph[Place]", widths: dict[Place, int]) -> dict[Place, int]:
    """Each place as nearly under what feeds it as its neighbours allow."""
    rows: dict[int, list[Place]] = {}
    for place in sorted(routes):
        rows.setdefault(place[1], []).append(place)
    centres: dict[Place, float] = {}
    for _, row in sorted(rows.items()):
        fed = [place for place in row if routes.in_degree(place)]
        wishes = {place: fmean(centres[feed] for feed in routes.pred[place]) for place in fed}
        order = [*sorted(fed, key=wishes.__getitem__), *(x for x in row if x not in wishes)]
        right = 0.0
        for place in order:
            centres[place] = right + GAP + widths[place] / 2
            right += GAP + widths[place]
        # Rows stay centred, so a long program does not drift sideways.
        for place in order:
            centres[place] -= right / 2
    left = min((centres[place] - widths[place] / 2 for place in centres), default=0)
    return {place: round(centre - left) + GAP for place, centre in centres.items()}


def _box(node: Value, centre: int, top: int) -> Box:
    info, attrs = node.info, node.attrs
    heading, detail = attrs.get("name") or info.name, node.op
    if node.op in ("guard", "promise"):
        ends = (attrs.get("origin", 0) + attrs.get("unit", 1) * node[end] for end in ("lo", "hi"))
        heading, detail = node.op, interval(sorted(ends))
    elif node.op == "poly":
        detail = f"{node['fit'].source}, degree {node['fit'].degree}"
    elif node.op == "inverse":
        detail = f"part: {node['part']}" if "part" in attrs else f"degree {node['fit'].degree}"
    elif "over" in attrs:
        detail = f"{node.op} over {', '.join(node['over'])}"
    axes = f"[{', '.join(info.axes)}]"
    if not heading:
        heading, detail = (node.op, detail) if "fit" in attrs else (detail, axes)
    facts = (f"%{node.id} {heading}", detail, attrs.get("what"), axes, info.span)
    tooltip = "; ".join(dict.fromkeys(str(fact) for fact in facts if fact))
    style = STYLES.get(node.op, "plain")
    return Box(centre - BOX_WIDTH // 2, top, style, _cut(heading), _cut(detail), tooltip)


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"

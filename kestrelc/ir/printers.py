"""Any graph as text, JSON or DOT."""

import json
from collections.abc import Mapping
from typing import Any

from kestrelc.approx.fit import Fit
from kestrelc.approx.formula import Formula
from kestrelc.approx.inverse import Inverse
from kestrelc.ir.graph import Graph, Node
from kestrelc.ir.security import log_qp
from kestrelc.ir.slot_graph import Clear, SlotGraph, Source
from kestrelc.ir.tensor import Tensor
from kestrelc.ir.tensor_graph import TensorGraph, TensorInfo

# Attributes that are for messages or for the client, and would only clutter a listing.
HIDDEN = ("advice", "roles", "placement", "unit", "origin", "of", "sure", "constants")
MAX_LISTED = 6


def render(graph: Graph[Any], format: str, title: str) -> str:
    header = _header(graph)
    if format == "json":
        nodes = [
            {
                "id": x.id,
                "op": x.op,
                "args": [a.id for a in x.args],
                "attrs": _attrs(x),
                **_facts(x, graph),
            }
            for x in graph
        ]
        edges = [[arg.id, node.id] for node in graph for arg in dict.fromkeys(node.args)]
        return json.dumps({"pass": title, **header, "nodes": nodes, "edges": edges})
    if format == "dot":
        lines = [f"digraph {_quoted(title)} {{", "  node [shape=box, fontname=monospace];"]
        for node in graph:
            label = "\n".join(
                filter(
                    None,
                    [f"%{node.id} {node.op}", _pairs(_attrs(node)), _pairs(_facts(node, graph))],
                )
            )
            lines.append(f"  n{node.id} [label={_quoted(label)}];")
            lines += [f"  n{arg.id} -> n{node.id};" for arg in node.args]
        return "\n".join([*lines, "}"])
    lines = [f"# after {title}: {_pairs(header)}"]
    for node in graph:
        words = [
            f"%{node.id} = {node.op}",
            *(f"%{arg.id}" for arg in node.args),
            _pairs(_attrs(node)),
        ]
        lines.append(f"{' '.join(words).rstrip():<55} # {_pairs(_facts(node, graph))}")
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _pairs(fields: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={_text(value)}" for name, value in fields.items())


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return f"({_pairs(value)})"
    if isinstance(value, list):
        more = ["..."] * (len(value) > MAX_LISTED)
        return f"[{', '.join([*map(_text, value[:MAX_LISTED]), *more])}]"
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _header(graph: Graph[Any]) -> dict[str, Any]:
    if isinstance(graph, TensorGraph):
        return {"axes": graph.sizes}
    assert isinstance(graph, SlotGraph)
    p = graph.parameters
    chosen = (
        {
            "ring_dim": p.ring_dim,
            "levels": p.levels,
            "scale_bits": p.scale_bits,
            "digits": p.digits,
            "log_qp": log_qp(p),
        }
        if p
        else {}
    )
    return {"slots": graph.slots, **chosen}


def _attrs(node: Node[Any]) -> dict[str, Any]:
    shown = ((name, x) for name, x in node.attrs.items() if x != "" and x is not False)
    return {name: _plain(x) for name, x in shown if name not in HIDDEN}


def _plain(value: Any) -> Any:
    """As JSON holds it, which is with no infinities."""
    if isinstance(value, tuple | list):
        return [*map(_plain, value)]
    if isinstance(value, Tensor):
        return _plain(
            [float(value.array.min()), float(value.array.max())]
            if value.axes
            else float(value.array)
        )
    if isinstance(value, Fit):
        return {
            "function": value.source,
            "on": [value.lo, value.hi],
            "degree": value.degree,
            "squarings": value.squarings,
        }
    if isinstance(value, Formula):
        return str(value).replace(" ", "")
    if isinstance(value, Inverse):
        size = {"degree": value.degree} if value.factored else {"steps": value.steps}
        return {"on": [value.lo, value.hi], **size}
    if isinstance(value, Clear):
        return f"{value.number:.5g}{'*vector' * bool(value.vector)}{'*public' * bool(value.public)}"
    if isinstance(value, Source):
        return f"{value.gain:.5g}*{value.value.info.name or 'public'}"
    if isinstance(value, Node):
        return f"{value.op} {value.attrs.get('name') or value['what']}"
    return str(value) if isinstance(value, float) and abs(value) == float("inf") else value


def _facts(node: Node[Any], graph: Graph[Any]) -> dict[str, Any]:
    info = node.info
    if isinstance(info, TensorInfo):
        known = {
            "name": info.name,
            "range": node.op != "const" and info.range,
            "sensitivity": info.sensitivity,
        }
        facts = {name: _plain(value) for name, value in known.items() if value}
        return {"axes": list(info.axes), "visibility": info.visibility.name.lower(), **facts}
    assert isinstance(graph, SlotGraph)
    state = {"level": info.level, "degree": info.degree} if graph.scheduled else {}
    return {"stage": info.stage, "bound": _plain(float(info.bound)), **state}

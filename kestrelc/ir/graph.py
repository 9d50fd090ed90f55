"""The container that both op sets share: an append-only, interned networkx graph."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import networkx as nx

Info = TypeVar("Info")


@dataclass(frozen=True, eq=False)
class Node(Generic[Info]):
    """`op`, `args` and `attrs` say what is computed. `info` is what is known about the result."""

    id: int
    op: str
    args: "tuple[Node[Info], ...]" = field(repr=False)
    attrs: Mapping[str, Any]
    info: Info

    def __getitem__(self, attr: str) -> Any:
        return self.attrs[attr]


class Graph(Generic[Info]):
    """Nodes are numbered in the order that they were made, which is a topological order.

    Operand order lives in the node, because networkx keeps neither the order of predecessors
    nor the two edges of `x * x`.
    """

    def __init__(self) -> None:
        self._edges: nx.DiGraph[int] = nx.DiGraph()
        self._nodes: list[Node[Info]] = []
        self._interned: dict[Hashable, Node[Info]] = {}

    def intern(
        self, op: str, args: Sequence[Node[Info]], attrs: Mapping[str, Hashable], info: Info
    ) -> Node[Info]:
        """The node for this computation: the existing one if there is one."""
        key = (op, *args, *sorted(attrs.items()))
        node = self._interned.get(key)
        if node is None:
            node = self._interned[key] = Node(len(self._nodes), op, tuple(args), attrs, info)
            self._nodes.append(node)
        return node

    @property
    def _dag(self) -> "nx.DiGraph[int]":
        """Brought up to date when it is read. The search makes many graphs that never are."""
        if fresh := self._nodes[len(self._edges) :]:
            self._edges.add_nodes_from(node.id for node in fresh)
            self._edges.add_edges_from((arg.id, node.id) for node in fresh for arg in node.args)
        return self._edges

    def __iter__(self) -> Iterator[Node[Info]]:
        return iter(self._nodes.copy())

    def __len__(self) -> int:
        return len(self._nodes)

    def find(self, *ops: str) -> list[Node[Info]]:
        return [node for node in self if node.op in ops]

    def users(self, node: Node[Info]) -> list[Node[Info]]:
        return [self._nodes[user] for user in self._dag.successors(node.id)]

    def needed_by(self, roots: Sequence[Node[Info]]) -> list[Node[Info]]:
        """`roots` and their ancestors, in order."""
        needed = set(roots)
        for node in reversed(self._nodes):
            if node in needed:
                needed.update(node.args)
        return [node for node in self if node in needed]

    def to_networkx(self) -> "nx.DiGraph[int]":
        """A copy whose nodes carry `op`, `args` (operands in order), `attrs` and `info`."""
        dag: nx.DiGraph[int] = nx.DiGraph()
        for node in self:
            args = tuple(arg.id for arg in node.args)
            dag.add_node(node.id, op=node.op, args=args, attrs=dict(node.attrs), info=node.info)
        dag.add_edges_from(self._dag.edges)
        return dag

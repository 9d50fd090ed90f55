"""Questions about the shape of the tensor graph that decide how it is lowered."""

from functools import cache

from kestrelc.ir.tensor_graph import TensorGraph, Value

ELEMENTWISE = ("add", "mul", "poly", "inverse")


def secret_args(node: Value) -> list[Value]:
    return [arg for arg in node.args if arg.info.secret]


def is_upload(node: Value) -> bool:
    return node.op in ("input", "encrypt")


def unrenamed(node: Value) -> Value:
    return unrenamed(node.args[0]) if node.op == "rename" else node


def is_product(node: Value) -> bool:
    """Of two ciphertexts."""
    return node.op in ("mul", "dot") and node.args[1].info.secret


def is_projection(node: Value) -> bool:
    return node.op == "take" or (node.op == "dot" and not is_product(node))


def is_affine(node: Value) -> bool:
    """One ciphertext, times or plus cleartext."""
    return node.op in ("add", "mul") and not node.args[1].info.secret


class Structure:
    def __init__(self, graph: TensorGraph) -> None:
        self.users = {node: [x for x in graph.users(node) if x.op != "guard"] for node in graph}
        self.guarded = {guard.args[0] for guard in graph.find("guard")}
        self.absorbs = cache(self._absorbs)

    def exclusive(self, node: Value) -> bool:
        """Read once, so that it may be computed already multiplied by what its reader wants."""
        return sum(user.args.count(node) for user in self.users[node]) == 1

    def transparent(self, node: Value) -> bool:
        """A linear op that need not exist as a ciphertext: its readers take its terms instead."""
        if node in self.guarded or not (node.op == "add" or is_affine(node)):
            return False
        end = node
        while is_affine(end):
            end = end.args[0]
        # Scores are kept unmerged, so that each reader's multiplier shares the merging level.
        return self.exclusive(node) or (is_affine(node) and end.op == "dot" and is_product(end))

    def uploaded(self, node: Value) -> bool:
        """An upload, or a cleartext multiple of one, that no other reader will meet."""
        if is_affine(node) and self.transparent(node):
            return self.uploaded(node.args[0])
        return is_upload(node)

    def _absorbs(self, node: Value) -> bool:
        """Whether multiplying `node` by a number costs nothing."""
        if is_upload(node):
            return True
        if not (self.exclusive(node) or self.transparent(node) or node.op == "rename"):
            return False
        if node.op == "mul" and is_affine(node) and node.args[1].info.axes:
            return True
        if is_projection(node) or node.op in ("poly", "inverse"):
            return True
        return (any if is_product(node) else all)(map(self.absorbs, secret_args(node)))

    def name(self, node: Value) -> str:
        """Its own name, or that of the value that it is a step toward."""
        named = node
        while not named.info.name and self.users.get(named):
            named = self.users[named][0]
            if named.op == "output":
                return str(named["name"])
        return named.info.name or node.op

"""What the client must check of the cleartext that it works out from public inputs."""

from kestrelc.ir.tensor_graph import TensorGraph, Value, scalar
from kestrelc.passes.approximate.calibrate.intervals import Fence
from kestrelc.passes.approximate.calibrate.ranges import proved_range

# A divisor that may be zero must be at least this share of its largest value.
LEAST_DIVISOR = 2.0**-10
ANY_NUMBER = -1e300, 1e300


def bound_public(graph: TensorGraph, value: Value) -> None:
    """Gives it a range if it has none for want of a least divisor, and refuses it if it is NaN."""
    steps = graph.needed_by([value])
    for node in () if value.info.range else steps:
        inverse = node.op == "pow" and (scalar(node.args[1]) or 0) < 0
        if not node.info.range and (inverse or node.op in ("div", "rsqrt")):
            divisor = node.args[node.op == "div"]
            lo, hi = divisor.info.range or (-1, 0)
            if lo == 0 < hi:
                divisor.info.range = ends = LEAST_DIVISOR * hi, hi
                advice = "promise a range for the divisor, if it can be smaller than that"
                what = f"the divisor at {node.info.place}"
                Fence(ends, ends).guard(graph, divisor, what, advice=advice)
        node.info.range = node.info.range or proved_range(graph, node)
    # A range such as a sine's holds only if the operand is finite, which nothing has proved.
    if any(node.args and not node.info.range for node in steps):
        what = value.info.name or f"the value at {value.info.place}"
        Fence(ANY_NUMBER, ANY_NUMBER).guard(graph, value, what, advice="")

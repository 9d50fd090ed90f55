"""Refuses at once a program that would take hours to compile and could not be run."""

import math

from kestrelc.errors import CompileError
from kestrelc.ir.tensor import union
from kestrelc.ir.tensor_graph import TensorGraph

# 16 heads of 1,024 by 1,024 scores.
MAX_ELEMENTS = 1 << 24
MAX_MULTIPLICATIONS = 1 << 33
MAX_VALUES = 4000


def check_limits(graph: TensorGraph) -> None:
    secrets = [node for node in graph if node.info.secret]
    if len(secrets) > MAX_VALUES:
        raise CompileError(f"the program has over {MAX_VALUES:,} operations on encrypted values")
    work = 0
    for node in secrets:
        elements = math.prod(graph.sizes[axis] for axis in node.info.axes)
        work += math.prod(graph.sizes[axis] for axis in union(*(x.info.axes for x in node.args)))
        if elements > MAX_ELEMENTS:
            problem = f"this encrypted value has {elements:,} elements, over {MAX_ELEMENTS:,}"
        elif work > MAX_MULTIPLICATIONS:
            problem = f"by here the program takes over {MAX_MULTIPLICATIONS:,} multiplications"
        else:
            continue
        raise CompileError(problem, node.info.span, "use fewer tokens, heads or features")

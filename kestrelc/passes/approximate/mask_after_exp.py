"""Moves the mask past exp, because no polynomial reaches -inf.

    exp(where(live, x, -inf)) * gain   ->   exp(x) * (live * gain)

Masked scores then pass through the polynomial too. Unless a promise keeps them in its interval,
they are first replaced by the middle of it.
"""

from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.approximate.replace_max import Role


def mask_after_exp(graph: TensorGraph) -> TensorGraph:
    def rule(new: TensorGraph, node: Value, args: list[Value]) -> Value | None:
        if node.op != "mul" or args[0].op != "exp" or args[0].args[0].op != "where":
            return None
        exp, gain = args
        live, x, _ = exp.args[0].args
        role = exp.info.notes[Role]
        if role.zero_masked and not (live.op == "const" and live["value"].array.all()):
            # Masking the row's shift as well would cost a level, so its guard bounds it instead.
            own, *shift = x.args if role.linear_shift else [x]
            middle = sum(role.plan.fitted) / 2
            x = new.apply("add", new.apply("mul", new.apply("add", own, -middle), live), middle)
            x = new.apply("add", x, *shift) if shift else x
        moved = new.apply("exp", x, **exp.attrs)
        moved.info.notes.add(role)
        return new.apply("mul", moved, new.apply("mul", live, gain))

    return graph.rewrite(rule)

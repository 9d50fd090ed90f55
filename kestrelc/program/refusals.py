"""Names the cause of a refusal that a verdict keeps to itself. That takes the weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from kestrelc.backend.client_spec import check_of
from kestrelc.errors import OutOfRangeError
from kestrelc.ir.evaluate import trace
from kestrelc.ir.executable import Executable
from kestrelc.ir.tensor import Array
from kestrelc.passes.approximate.calibrate.intervals import Fence
from kestrelc.runtime.parties.client import enforce_on


@contextmanager
def explaining(executable: Executable, sample: Mapping[str, Array]) -> Iterator[None]:
    try:
        yield
    except OutOfRangeError:
        # A verdict may refuse whatever is not safe, but a value past its limits is likelier.
        for ends in ("limits", "safe") if executable.plan.get("verdict") else ():
            for node, _, value in trace(executable.fitted, sample):
                if node.op == "guard":
                    lo, hi = getattr(Fence.of(node), ends)
                    enforce_on(replace(check_of(node), lo=lo, hi=hi), value)
        raise

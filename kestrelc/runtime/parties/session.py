"""Client and server in one process, for trying a program out."""

import time
from collections.abc import Callable, Mapping

from kestrelc.ir.spec import ClientSpec
from kestrelc.ir.tensor import Array
from kestrelc.runtime.engines.forks import ProcessLock
from kestrelc.runtime.engines.protocol import Engine
from kestrelc.runtime.evaluation.calls import Service
from kestrelc.runtime.parties.client import make_request
from kestrelc.runtime.parties.failures import engine_errors, open_or_refuse

Progress = Callable[[str], None]


def silent(message: str) -> None:
    """The progress callback of those who give none."""


class Session:
    """Makes keys and encodes constants once."""

    def __init__(
        self,
        spec: ClientSpec,
        engine: Engine,
        host: Callable[[Engine], Service],
        progress: Progress,
    ) -> None:
        self._spec, self.engine = spec, engine
        self._one_at_a_time = ProcessLock()
        with engine_errors("prepare the program"):
            progress(f"making keys on {engine.name}")
            engine.generate_keys(spec.rotations, spec.conjugates)
            progress(f"preparing keys and constants on {engine.name}")
            self._service = host(engine)

    def run(self, sample: Mapping[str, Array]) -> tuple[dict[str, Array], float]:
        """The outputs, and the seconds that the server's part took."""
        with self._one_at_a_time.here(), engine_errors("run the program"):
            request = make_request(self._spec, self.engine, sample)
            start = time.perf_counter()
            reply = self._service.evaluate(request)
            seconds = time.perf_counter() - start
            return open_or_refuse(self._spec, self.engine, reply), seconds

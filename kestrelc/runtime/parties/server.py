"""The party without the secret key: it turns requests into replies."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from kestrelc.errors import KestrelError
from kestrelc.ir.executable import Executable
from kestrelc.runtime.engines import open_engine
from kestrelc.runtime.engines.forks import ProcessLock
from kestrelc.runtime.engines.protocol import Engine
from kestrelc.runtime.engines.vector_engine import VectorEngine
from kestrelc.runtime.evaluation.calls import Service
from kestrelc.runtime.evaluation.interpreter import Playing, interpreter
from kestrelc.runtime.files.container import Kind
from kestrelc.runtime.files.stored import Pairing, Stored
from kestrelc.runtime.formats.codecs import codec_for
from kestrelc.runtime.formats.messages import Messages
from kestrelc.runtime.formats.program_file import read_executable
from kestrelc.runtime.parties.failures import engine_errors

# How many key sets a worker process keeps loaded.
RESIDENT_SERVERS = 2

# A service takes one request at a time, and clients may share its working memory.
_engine_lock = ProcessLock()
# All the clients of a program share its weights and its working memory.
_circuits: WeakValueDictionary[object, Any] = WeakValueDictionary()


class Responder:
    """Loads the keys and encodes the constants at its first request, in the process that has it.

    Sent to another process, it takes along only where its files are.
    """

    def __init__(self, program: Stored, keys: Stored, pairing: Pairing) -> None:
        self.program, self.keys, self.pairing = program, keys, pairing
        # Not a cached_property, whose lock a forked child could inherit while it is held.
        self._loaded: tuple[Service, Messages] | None = None

    @staticmethod
    def of(program: Stored, keys: Stored) -> "Responder":
        program_id = program.label(Kind.PROGRAM).program_id
        pairing = Pairing.of(program_id, program.origin, keys, Kind.EVALUATION_KEYS)
        return Responder(program, keys, pairing)

    def __reduce__(self) -> tuple[Any, ...]:
        return _resident, (self.program, self.keys, self.pairing)

    def _load(self) -> tuple[Service, Messages]:
        pairing = self.pairing
        with self.program.open() as stream:
            executable = read_executable(stream, self.program.origin)
        if executable.client.program_id != pairing.key.program_id:
            raise KestrelError(f"{self.program.origin} was replaced while it was being served")
        with engine_errors(f"load {self.keys.origin}"):
            engine = open_engine(executable.client, pairing.key.engine)
            codec = codec_for(engine)
            with pairing.blobs(self.keys, Kind.EVALUATION_KEYS, codec.key_blobs) as blobs:
                codec.load_evaluation_keys(pairing.key.key_set, blobs)
        return self._service(executable, engine), Messages(executable.client, codec, pairing)

    def _service(self, executable: Executable, engine: Engine) -> Service:
        name = self.program.content, executable.client.program_id
        if isinstance(engine, VectorEngine) and (circuit := _circuits.get(name)):
            return Playing(circuit, engine)
        made = interpreter(executable, engine)
        if isinstance(made, Playing):
            _circuits[name] = made.circuit
        return made

    def __call__(self, request: Stored) -> bytes:
        self.pairing.check(request, Kind.REQUEST)
        with _engine_lock.here(), engine_errors(f"evaluate {request.origin}"):
            evaluator, messages = self._loaded = self._loaded or self._load()
            return messages.reply_bytes(evaluator.evaluate(messages.read_request(request)))


@lru_cache(maxsize=RESIDENT_SERVERS)
def _resident(program: Stored, keys: Stored, pairing: Pairing) -> Responder:
    return Responder(program, keys, pairing)


def replies_in_order(
    executor: Executor, respond: Callable[[Stored], bytes], requests: Iterable[Stored], ahead: int
) -> Iterator[bytes]:
    """As `executor.map`, which would hold every request and reply at once, and not `ahead`."""
    pending: deque[Future[bytes]] = deque()
    try:
        for request in requests:
            pending.append(executor.submit(respond, request))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor as error:
        # The executor is failing the others, and would trip over one that was cancelled.
        pending.clear()
        raise KestrelError("a worker died, perhaps for want of memory") from error
    finally:
        for future in pending:
            future.cancel()

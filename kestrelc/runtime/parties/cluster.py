"""Serves requests on a Dask cluster, whose workers need share no files with the caller.

The program and keys travel as worker plugins. The scheduler keeps those, and gives them to every
worker once, including one that joins late or replaces a dead one.
"""

import asyncio
import os
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, SchedulerPlugin, WorkerPlugin, get_worker
from distributed.comm.addressing import get_address_host

from kestrelc.errors import KestrelError
from kestrelc.runtime.engines.openfhe_process import openmp_threads
from kestrelc.runtime.files.atomic import file_errors
from kestrelc.runtime.files.stored import Pairing, Stored
from kestrelc.runtime.parties.server import Responder, replies_in_order

PIECE_BYTES = 64 << 20
WAIT_FOR_WORKER_SECONDS = 120
REQUESTS_AHEAD_PER_WORKER = 4
LAST_PIECE_SECONDS = 5


class _Piece(WorkerPlugin):
    """Part of a file. Keys go in pieces, so that neither end holds them whole in memory."""

    def __init__(self, file: str, offset: int, content: bytes) -> None:
        self._file, self._offset, self._content = file, offset, content

    def setup(self, worker: Any) -> None:
        path = Path(worker.local_directory, self._file)
        path.touch()
        with path.open("r+b") as stream:
            stream.seek(self._offset)
            stream.write(self._content)
        self._content = b""

    def teardown(self, worker: Any) -> None:
        Path(worker.local_directory, self._file).unlink(missing_ok=True)


class _Service(WorkerPlugin):
    def __init__(self, name: str, pairing: Pairing, workers_by_host: Mapping[str, int]) -> None:
        self._name, self.pairing, self._workers_by_host = name, pairing, workers_by_host

    def setup(self, worker: Any) -> None:
        stem, pairing = Path(worker.local_directory, self._name), self.pairing
        program = Stored(stem.with_suffix(".kc"), pairing.program_origin)
        keys = Stored(stem.with_suffix(".keys"), pairing.key_origin)
        self.respond = Responder(program, keys, pairing)
        neighbours = self._workers_by_host.get(get_address_host(worker.address), 1)
        self.cores: int = min(CPU_COUNT, max(worker.state.nthreads, CPU_COUNT // neighbours))


def _respond(service: str, request: Stored) -> bytes:
    plugin = get_worker().plugins[service]
    assert isinstance(plugin, _Service)
    # Dask sets this, expecting a task for each core. But a worker takes one request at a time.
    if plugin.pairing.key.engine == "openfhe" and os.environ.get("OMP_NUM_THREADS") == "1":
        with openmp_threads(plugin.cores):
            return plugin.respond(request)
    return plugin.respond(request)


async def _withdraw(name: str, dask_scheduler: Any) -> None:
    """Runs on the scheduler, and takes a caller's program and keys from it and every worker."""
    for plugin in [x for x in dask_scheduler.worker_plugins if x.startswith(name)]:
        # The caller and its watcher may both be at work.
        with suppress(ValueError):
            await dask_scheduler.unregister_worker_plugin(None, plugin)


class _Watcher(SchedulerPlugin):
    """Clears up after a caller that was killed, or lost its connection."""

    def __init__(self, name: str, caller: str) -> None:
        self.name, self._caller = name, caller

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._caller:
            scheduler.loop.add_callback(self._clear_up, scheduler)

    async def _clear_up(self, scheduler: Any) -> None:
        await _withdraw(self.name, scheduler)
        # A last piece may still be arriving, on a connection of its own.
        await asyncio.sleep(LAST_PIECE_SECONDS)
        await _withdraw(self.name, scheduler)
        scheduler.remove_plugin(self.name)


def _plugins(
    name: str, responder: Responder, workers: Iterable[str]
) -> Iterator[tuple[str, WorkerPlugin]]:
    for file, stored in ((f"{name}.kc", responder.program), (f"{name}.keys", responder.keys)):
        with stored.open() as stream:
            for index, content in enumerate(iter(partial(stream.read, PIECE_BYTES), b"")):
                yield f"{file}-{index}", _Piece(file, index * PIECE_BYTES, content)
    yield name, _Service(name, responder.pairing, Counter(map(get_address_host, workers)))


def replies_from_cluster(
    address: str, responder: Responder, requests: Iterable[Stored]
) -> Iterator[bytes]:
    name = f"kestrelc-{secrets.token_hex(8)}"
    with file_errors("use the Dask scheduler at", address), ExitStack() as cleanup:
        # A request is one large task, by design.
        large_tasks = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
        cleanup.enter_context(dask.config.set(large_tasks))
        try:
            client: Any = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
            cleanup.enter_context(client)
            client.wait_for_workers(1, timeout=WAIT_FOR_WORKER_SECONDS)
        except (ValueError, asyncio.TimeoutError) as error:
            raise KestrelError(f"cannot use the Dask scheduler at {address}: {error}") from None
        client.register_plugin(_Watcher(name, client.id))
        cleanup.callback(client.run_on_scheduler, _withdraw, name)
        for plugin_name, plugin in _plugins(name, responder, client.nthreads()):
            client.register_plugin(plugin, name=plugin_name)
        in_memory = (Stored(request.read(), request.origin) for request in requests)
        ahead = REQUESTS_AHEAD_PER_WORKER * max(1, len(client.nthreads()))
        executor = client.get_executor(pure=False)
        try:
            yield from replies_in_order(executor, partial(_respond, name), in_memory, ahead)
        except KilledWorker as error:
            raise KestrelError(
                "one request killed every worker that tried it, perhaps for want of memory"
            ) from error

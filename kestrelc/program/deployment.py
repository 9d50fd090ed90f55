"""The client and the server as separate parties: objects that keep their keys loaded, and a
function for each command.
"""

import os
import tempfile
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path

from kestrelc.errors import KestrelError
from kestrelc.ir.spec import ClientSpec
from kestrelc.ir.tensor import Array
from kestrelc.program.compiled import Program
from kestrelc.program.inputs import Arrays, named_arrays
from kestrelc.program.outputs import check_files, check_folder, check_npz, names_folder, paths_among
from kestrelc.runtime.atomic import file_errors, write_files
from kestrelc.runtime.client_file import read_client_file
from kestrelc.runtime.container import Kind
from kestrelc.runtime.key_holder import KeyFiles, KeyHolder, write_keys
from kestrelc.runtime.results import write_npz
from kestrelc.runtime.server import Responder, replies_in_order
from kestrelc.runtime.session import Progress, silent
from kestrelc.runtime.store import executable_to_bytes
from kestrelc.runtime.stored import PathLike, Stored

# A request or a reply: the path of its file, or the file's content.
Message = PathLike | bytes
REQUESTS_AHEAD = 128


def _planned_for_key(program: Program | PathLike, key: Stored) -> Program | PathLike:
    return program.planned_for(key.label().engine) if isinstance(program, Program) else program


def _client_spec(client: Program | PathLike) -> tuple[ClientSpec, str]:
    if isinstance(client, Program):
        return client.executable.client, f"the program {client.name}"
    stored = Stored.of(client, "the client file")
    return read_client_file(stored), stored.origin


class Client:
    """Holds the secret key. `client` is a NAME.client.json, or the program itself."""

    def __init__(self, client: Program | PathLike, key: PathLike) -> None:
        stored = Stored.of(key, "the secret key")
        self.spec, origin = _client_spec(_planned_for_key(client, stored))
        self._holder = KeyHolder(self.spec, origin, stored)

    def encrypt(self, inputs: Arrays) -> bytes:
        """A request. Raises OutOfRangeError for what the client can already tell is outside."""
        return self._holder.encrypt(named_arrays(inputs))

    def decrypt(self, reply: Message) -> dict[str, Array]:
        """The outputs. Raises OutOfRangeError if a witness shows that they may be wrong."""
        return self._holder.decrypt(Stored.of(reply, "the reply"))


class Server:
    """Holds one client's evaluation keys. `program` is a NAME.kc, or the program itself.

    Keys and constants are loaded once in each process that evaluates, at its first request.
    """

    def __init__(self, program: Program | PathLike, key: PathLike) -> None:
        stored = Stored.of(key, "the keys")
        program = _planned_for_key(program, stored)
        source = (
            executable_to_bytes(program.executable) if isinstance(program, Program) else program
        )
        self._responder = Responder.of(Stored.of(source, "the program"), stored)

    def check_request(self, request: Message) -> None:
        """Raises if its header shows that it is not for this program and these keys."""
        self._responder.pairing.check(Stored.of(request, "the request"), Kind.REQUEST)

    def evaluate(self, request: Message) -> bytes:
        """The reply."""
        return self._responder(Stored.of(request, "the request"))

    def evaluate_many(
        self,
        requests: Iterable[Message],
        executor: Executor | None = None,
        scheduler: str | None = None,
    ) -> Generator[bytes, None, None]:
        """The replies in order: from this thread, an executor, or a Dask scheduler's workers."""
        stored = (Stored.of(request, f"request {i}") for i, request in enumerate(requests))
        if scheduler is not None and executor is not None:
            raise KestrelError("give an executor or a scheduler, not both")
        if scheduler is not None:
            try:
                from kestrelc.runtime.cluster import replies_from_cluster
            except ImportError as error:
                raise KestrelError(
                    f"a scheduler needs Dask: {error}",
                    hint="in kestrelc's source folder, run: pip install '.[dask]'",
                ) from None
            yield from replies_from_cluster(scheduler, self._responder, stored)
        elif executor is not None:
            yield from replies_in_order(executor, self._responder, stored, REQUESTS_AHEAD)
        else:
            yield from map(self._responder, stored)


def keygen(client: Program | PathLike, directory: PathLike, engine: str | None = None) -> KeyFiles:
    """Writes secret.key and eval.keys into `directory`, and never over existing keys."""
    spec, _ = _client_spec(client.planned_for(engine) if isinstance(client, Program) else client)
    check_folder(Path(directory))
    return write_keys(spec, Path(directory), engine)


def encrypt(client: Program | PathLike, key: PathLike, inputs: Arrays, output: PathLike) -> None:
    """Writes a request."""
    check_files([Path(output)], paths_among(client, key, inputs))
    write_files({Path(output): Client(client, key).encrypt(inputs)})


def decrypt(
    client: Program | PathLike, key: PathLike, reply: Message, output: PathLike | None = None
) -> dict[str, Array]:
    """The outputs, which are also written to `output`, a .npz, if that is given."""
    if output is not None:
        check_npz(Path(output), paths_among(client, key, reply))
    opened = Client(client, key)
    outputs = opened.decrypt(reply)
    if output is not None:
        write_npz(Path(output), outputs, opened.spec)
    return outputs


def evaluate(
    program: Program | PathLike,
    key: PathLike,
    requests: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    executor: Executor | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> list[Path]:
    """Writes the replies, or none if any request fails.

    For several requests `output` is a folder, where each reply has its request's file name.
    """
    paths = [Path(requests)] if isinstance(requests, str | os.PathLike) else [*map(Path, requests)]
    progress = progress or silent
    in_folder = len(paths) != 1 or names_folder(output)
    if in_folder:
        check_folder(Path(output))
    replies = [Path(output, path.name) for path in paths] if in_folder else [Path(output)]
    check_files(replies, paths_among(program, key, *paths), new_folder=in_folder)
    server = Server(program, key)
    for path in paths:
        server.check_request(path)
    # Finished replies wait in one file: neither memory nor open files grow with their number.
    with (
        file_errors("use a temporary file in", tempfile.gettempdir()),
        tempfile.TemporaryFile() as finished,
        closing(server.evaluate_many(paths, executor, scheduler)) as evaluated,
    ):
        sizes = []
        progress("loading keys and evaluating")
        for reply in evaluated:
            sizes.append(finished.write(reply))
            progress(f"evaluated {len(sizes)} of {len(paths)} requests")
        finished.seek(0)
        for path, size in zip(replies, sizes, strict=True):
            write_files({path: finished.read(size)})
    return replies

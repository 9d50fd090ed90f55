"""The client and the server as separate parties: objects that keep their keys loaded, and a
function for each command.
"""

import tempfile
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path
from typing import Any

from kestrelc.errors import KestrelError
from kestrelc.ir.spec import ClientSpec
from kestrelc.ir.tensor import Array
from kestrelc.program.arguments import (
    check_engine,
    check_progress,
    check_switch,
    expect,
    public_names,
)
from kestrelc.program.compiled import Program
from kestrelc.program.inputs import Arrays, named_arrays
from kestrelc.program.outputs import check_files, check_folder, check_npz, names_folder, paths_among
from kestrelc.runtime.files.atomic import file_errors, write_files
from kestrelc.runtime.files.container import Kind
from kestrelc.runtime.files.results import write_npz
from kestrelc.runtime.files.stored import Content, PathLike, Stored, path_of, wrong_type
from kestrelc.runtime.formats.client_file import read_client_file
from kestrelc.runtime.formats.program_file import executable_to_bytes
from kestrelc.runtime.parties.key_holder import KeyFiles, KeyHolder, write_keys
from kestrelc.runtime.parties.server import Responder, replies_in_order
from kestrelc.runtime.parties.session import Progress, silent

# A request or a reply: the path of its file, or the file's content.
Message = PathLike | Content
REQUESTS_AHEAD = 128


def _planned_for_key(program: Program | PathLike, key: Stored) -> Program | PathLike:
    return program.planned_for(key.label().engine) if isinstance(program, Program) else program


def _client_spec(client: Program | PathLike) -> tuple[ClientSpec, str]:
    if isinstance(client, Program):
        return client.executable.client, f"the program {client.name}"
    stored = Stored.of(client, "the client file")
    return read_client_file(stored), stored.origin


class Client:
    """Holds the secret key. `client` is a NAME.client.json, or the program itself.

    Nothing in it is trusted. `public` names the inputs that the server may read, and `insecure`
    allows parameters that give less than 128 bits of security.
    """

    def __init__(
        self,
        client: Program | PathLike,
        key: PathLike,
        *,
        public: Iterable[str] = (),
        insecure: bool = False,
    ) -> None:
        check_switch(insecure, "insecure")
        self._public = public_names(public)
        stored = Stored.of(key, "the secret key")
        spec, origin = _client_spec(_planned_for_key(client, stored))
        self._holder = KeyHolder(spec, origin, stored, insecure)
        self.spec = self._holder.spec

    def encrypt(self, inputs: Arrays, *, public: Iterable[str] | None = None) -> bytes:
        """A request. Raises OutOfRangeError for what the client can already tell is outside.

        `public` takes the place of the client's own list, for this request.
        """
        allowed = self._public if public is None else public_names(public)
        return self._holder.encrypt(named_arrays(inputs), allowed)

    def decrypt(self, reply: Message) -> dict[str, Array]:
        """The outputs. Raises OutOfRangeError if the guard shows that they may be wrong."""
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
        if isinstance(requests, str | Content) or not isinstance(requests, Iterable):
            raise wrong_type(requests, "requests", "a list of requests")
        # Any object that can submit will do.
        if executor is not None and not hasattr(executor, "submit"):
            raise wrong_type(executor, "executor", "a concurrent.futures.Executor")
        expect(scheduler, str | None, "scheduler", "an address such as 'tcp://HOST:8786'")
        stored = (Stored.of(request, f"request {i}") for i, request in enumerate(requests))
        if scheduler is not None and executor is not None:
            raise KestrelError("give an executor or a scheduler, not both")
        if scheduler is not None:
            try:
                from kestrelc.runtime.parties.cluster import replies_from_cluster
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


def keygen(
    client: Program | PathLike,
    directory: PathLike,
    engine: str | None = None,
    *,
    insecure: bool = False,
) -> KeyFiles:
    """Writes secret.key and eval.keys into `directory`, and never over existing keys."""
    check_engine(engine)
    check_switch(insecure, "insecure")
    folder = path_of(directory, "the folder for the keys")
    planned = client.planned_for(engine) if isinstance(client, Program) else client
    spec, origin = _client_spec(planned)
    check_folder(folder)
    return write_keys(spec, origin, folder, engine, insecure)


def encrypt(
    client: Program | PathLike,
    key: PathLike,
    inputs: Arrays,
    output: PathLike,
    *,
    public: Iterable[str] = (),
    insecure: bool = False,
) -> None:
    """Writes a request."""
    file = path_of(output, "the output")
    check_files([file], paths_among(client, key, inputs))
    write_files({file: Client(client, key, public=public, insecure=insecure).encrypt(inputs)})


def decrypt(
    client: Program | PathLike,
    key: PathLike,
    reply: Message,
    output: PathLike | None = None,
    *,
    insecure: bool = False,
) -> dict[str, Array]:
    """The outputs, which are also written to `output`, a .npz, if that is given."""
    if output is not None:
        check_npz(path_of(output, "the output"), paths_among(client, key, reply))
    opened = Client(client, key, insecure=insecure)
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
    check_progress(progress)
    several = isinstance(requests, Iterable) and not isinstance(requests, str | Content)
    given: Any = requests if several else [requests]
    paths = [path_of(request, "a request") for request in given]
    destination = path_of(output, "the output")
    progress = progress or silent
    in_folder = len(paths) != 1 or names_folder(output)
    if in_folder:
        check_folder(destination)
    replies = [destination / path.name for path in paths] if in_folder else [destination]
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

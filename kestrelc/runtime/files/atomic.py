"""Writing files so that a failure or a kill leaves either the old file or the whole new one.

On Linux a draft has no name until it is complete, so even SIGKILL leaves nothing behind.
"""

import os
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from kestrelc.errors import KestrelError


@contextmanager
def file_errors(verb: str, path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KestrelError(f"cannot {verb} {path}: {error.strerror or error}") from None


def check_replaceable(path: Path) -> None:
    """A rename would put a regular file in the place of a device or a pipe."""
    with file_errors("write", path):
        if path.exists() and not path.is_file():
            what = "a folder" if path.is_dir() else "not a regular file"
            raise KestrelError(f"cannot write {path}: it is {what}")


class _Draft:
    def __init__(self, path: Path, mode: int, overwrite: bool, cleanup: ExitStack) -> None:
        self.path, self._overwrite = path, overwrite
        self._target = Path(os.path.realpath(path))
        folder = next(parent for parent in self._target.parents if parent.exists())
        self._hidden = folder / f".kestrelc-{secrets.token_hex(8)}"
        self._nameless: int | None = None
        if sys.platform == "linux":
            # Network file systems have no nameless files.
            with suppress(OSError):
                self._nameless = os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)
        self.stream = open(  # noqa: SIM115 (closed by `cleanup`)
            self._hidden,
            "xb",
            opener=lambda name, flags: self._nameless or os.open(name, flags, mode),
        )
        cleanup.callback(self._discard)

    def _discard(self) -> None:
        with suppress(OSError):
            self.stream.close()
        self._hidden.unlink(missing_ok=True)

    def finish(self) -> None:
        self.stream.flush()
        os.fsync(self.stream.fileno())

    def publish(self) -> None:
        self._target.parent.mkdir(parents=True, exist_ok=True)
        if self._nameless is None:
            self.stream.close()
        if not self._overwrite:
            self._link(self._target)
        elif self._nameless is None:
            self._hidden.replace(self._target)
        elif self._target.exists():
            # A link cannot replace a file, so for an instant the finished draft has a name.
            self._link(self._hidden)
            self._hidden.replace(self._target)
        else:
            self._link(self._target)

    def _link(self, name: Path) -> None:
        if self._nameless is None:
            os.link(self._hidden, name)
        else:
            # Only when it is given a descriptor does Python call linkat, which follows /proc.
            os.link(f"/proc/self/fd/{self._nameless}", name, src_dir_fd=self._nameless)


class Drafts:
    """Files that take their names in the order that they were opened, once all are complete."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._drafts: list[_Draft] = []

    @contextmanager
    def open(self, path: Path, mode: int = 0o666, overwrite: bool = True) -> Iterator[IO[bytes]]:
        """Missing folders are made when the file takes its name."""
        check_replaceable(path)
        with file_errors("write", path):
            draft = _Draft(path, mode, overwrite, self._cleanup)
            yield draft.stream
            draft.finish()
        self._drafts.append(draft)

    def publish(self) -> None:
        for draft in self._drafts:
            with file_errors("write", draft.path):
                draft.publish()


@contextmanager
def all_or_nothing() -> Iterator[Drafts]:
    with ExitStack() as cleanup:
        drafts = Drafts(cleanup)
        yield drafts
        drafts.publish()


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A stream whose content takes the place of `path` when the block ends without error."""
    with all_or_nothing() as drafts, drafts.open(path) as stream:
        yield stream


def write_files(files: Mapping[Path, bytes]) -> None:
    with all_or_nothing() as drafts:
        for path, content in files.items():
            with drafts.open(path) as stream:
                stream.write(content)

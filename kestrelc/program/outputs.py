"""Where results may go, checked before the work."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kestrelc.errors import KestrelError
from kestrelc.runtime.files.atomic import check_replaceable, file_errors
from kestrelc.runtime.files.container import Kind
from kestrelc.runtime.files.stored import PathLike, Stored, path_of


def names_folder(path: PathLike) -> bool:
    return os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(path)  # noqa: PTH112 (never raises)


def paths_among(*sources: object) -> list[Path]:
    return [
        path_of(source, "an input") for source in sources if isinstance(source, str | os.PathLike)
    ]


def check_folder(folder: Path) -> None:
    """The folder is made if it is missing, but its parent is not."""
    with file_errors("write", folder):
        if folder.exists() and not folder.is_dir():
            raise KestrelError(f"cannot write into {folder}: it is not a folder")
        _check_writable(folder if folder.exists() else folder.parent, folder)


def check_files(paths: Iterable[Path], inputs: Iterable[Path], new_folder: bool = False) -> None:
    """Refuses destinations that would fail, or that would destroy an input or a key."""
    read = {os.path.realpath(path) for path in inputs}
    written: set[str] = set()
    for path in paths:
        if (real := os.path.realpath(path)) in read:
            raise KestrelError(f"cannot write {path}: it is also an input")
        if real in written:
            raise KestrelError(f"cannot write {path}: two outputs have that name")
        written.add(real)
        check_replaceable(path)
        if _holds_key(path):
            raise KestrelError(f"{path} holds a key, and keys are never overwritten")
        if not new_folder:
            _check_writable(path.parent, path)


def _check_writable(folder: Path, path: Path) -> None:
    if not folder.is_dir():
        raise KestrelError(f"cannot write {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise KestrelError(f"cannot write {path}: the folder {folder} is not writable")


def _holds_key(path: Path) -> bool:
    with suppress(KestrelError):
        return Stored(path, str(path)).label().kind in (Kind.SECRET_KEY, Kind.EVALUATION_KEYS)
    return False


def check_npz(path: Path, inputs: Iterable[Path]) -> None:
    check_files([path], inputs)
    if path.suffix.lower() != ".npz":
        raise KestrelError(f"cannot write {path}: outputs go in a file whose name ends in .npz")

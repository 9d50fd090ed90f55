"""Writing files so that a failure or a kill leaves either the old file or the whole new one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from kestrelc.errors import KestrelError


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A stream whose content takes the place of `path` when the block ends without error."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".kestrelc-") as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(path)
    except OSError as error:
        raise KestrelError(f"cannot write {path}: {error.strerror}") from None

"""The files that each kind of output name stands for."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kestrelc.errors import KestrelError
from kestrelc.ir.executable import Executable
from kestrelc.program.outputs import check_files, check_folder, names_folder
from kestrelc.runtime.files.stored import PathLike, path_of
from kestrelc.runtime.formats.client_file import client_file_bytes
from kestrelc.runtime.formats.program_file import executable_to_bytes


@dataclass(frozen=True)
class Destination:
    path: Path
    # ".c", ".py", ".kc", or "/" for a server's project.
    kind: str

    @staticmethod
    def named(name: PathLike) -> "Destination":
        path = path_of(name, "the output")
        if names_folder(name):
            return Destination(path, "/")
        if path.suffix not in (".c", ".py", ".kc"):
            raise KestrelError(
                f"cannot tell what to write to {name}",
                hint="end the name in .c, .py or .kc, or in / for a native server's project",
            )
        return Destination(path, path.suffix)

    @property
    def engine(self) -> str | None:
        """The one that its code calls, if it is tied to one."""
        return "openfhe" if self.kind in (".py", "/") else None

    def check(self, inputs: Iterable[Path]) -> None:
        """As much as can be told before compiling."""
        if self.kind == "/":
            check_folder(self.path)
        else:
            check_files([self.path], inputs)

    def files(self, executable: Executable, source_stem: str) -> dict[Path, bytes]:
        folder = self.path if self.kind == "/" else self.path.parent
        contents = self._contents(executable, source_stem)
        return {folder / name: content for name, content in contents.items()}

    def _contents(self, executable: Executable, source_stem: str) -> dict[str, bytes]:
        if self.kind == ".c":
            from kestrelc.backend.emit_c import c_files

            return c_files(executable, self.path.name)
        if self.kind == ".py":
            from kestrelc.backend.emit_python import python_files

            return python_files(executable, self.path.name)
        if self.kind == ".kc":
            stem, files = self.path.stem, {self.path.name: executable_to_bytes(executable)}
        else:
            from kestrelc.backend.emit_server import server_files

            stem, files = source_stem, server_files(executable, source_stem)
        return files | {f"{stem}.client.json": client_file_bytes(executable.client)}

"""The ways to get a program: from source, or from a file that was compiled earlier."""

import difflib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from kestrelc.errors import CompileError, KestrelError
from kestrelc.ir.tensor import outside_shape
from kestrelc.ir.tensor_graph import TensorGraph
from kestrelc.passes.options import Options
from kestrelc.program.arguments import check_progress, check_switch, expect
from kestrelc.program.compiled import Program
from kestrelc.program.inputs import Samples, size_in_bytes, stacked_samples
from kestrelc.program.outputs import paths_among
from kestrelc.program.sources import check_source_text, source_file
from kestrelc.runtime.files.stored import PathLike, Stored, path_of
from kestrelc.runtime.formats.consistency import check_graphs
from kestrelc.runtime.formats.program_file import read_executable
from kestrelc.runtime.parties.session import Progress

if TYPE_CHECKING:
    from typing_extensions import Unpack


class CompileOptions(TypedDict, total=False):
    tolerance: float
    margin: float
    exp_degree: int | None
    recip_degree: int | None
    max_levels: int | None
    max_memory: int | str
    max_upload: int | None
    guard: bool
    insecure: bool
    target: str


def compile(
    path: PathLike,
    calibrate: Samples | None = None,
    *,
    progress: Progress | None = None,
    **options: "Unpack[CompileOptions]",
) -> Program:
    """Compiles a .kdsl file.

    `calibrate` is a file of samples, a mapping of arrays with a leading sample axis, or a list of
    one mapping for each sample. `progress` hears of long work, now and when the program runs.
    """
    from kestrelc.frontend import parse_file

    with _compile_errors():
        file = source_file(path)
    return _compile(lambda: parse_file(file), file, calibrate, make_options(**options), progress)


def compile_source(
    text: str,
    calibrate: Samples | None = None,
    *,
    directory: PathLike = ".",
    progress: Progress | None = None,
    **options: "Unpack[CompileOptions]",
) -> Program:
    """As `compile`, for the source itself. Its `load` calls read relative to `directory`."""
    from kestrelc.frontend import parse_source

    def parse() -> TensorGraph:
        check_source_text(text)
        return parse_source(text, "<source>", path_of(directory, "directory"))

    return _compile(parse, None, calibrate, make_options(**options), progress)


def load(path: PathLike, *, progress: Progress | None = None) -> Program:
    """Opens a .kc file, or builds an emitted .c file with the system's compiler."""
    check_progress(progress)
    file = path_of(path, "the program", "the path of a .kc or .c file")
    if file.suffix == ".c":
        from kestrelc.backend.c_host import load_c

        executable, host = load_c(file)
    else:
        with Stored(file, str(path)).open() as stream:
            executable, host = read_executable(stream, str(path)), None
    check_graphs(executable, str(path))
    return Program(executable, file.stem, host=host, made_from=[file], progress=progress)


@contextmanager
def _compile_errors() -> Iterator[None]:
    """The readers of arrays and arguments serve the run time too, and cannot know who calls."""
    try:
        yield
    except CompileError:
        raise
    except KestrelError as error:
        raise CompileError(error.message, error.span, error.hint) from None


@_compile_errors()
def make_options(**options: Any) -> Options:
    if isinstance(size := options.get("max_memory"), str):
        options["max_memory"] = size_in_bytes(size)
    defaults = {name: getattr(Options, name) for name in CompileOptions.__annotations__}
    for name, value in options.items():
        if name not in defaults:
            close = difflib.get_close_matches(name, defaults, n=1) or list(defaults)
            raise CompileError(f"no option is called {name!r}", hint=f"try {', '.join(close)}")
        if isinstance(default := defaults[name], bool):
            check_switch(value, name)
        elif isinstance(default, str):
            expect(value, str, name, f"a name such as {default!r}")
        elif value is not default:
            expect(value, Real, name, "a number")
    return Options(**options, overrides="tolerance" in options)


def _compile(
    parse: Callable[[], TensorGraph],
    file: Path | None,
    calibrate: Samples | None,
    options: Options,
    progress: Progress | None,
) -> Program:
    from kestrelc.pipeline import compile_graph

    def planned(source: TensorGraph, calibration: Mapping[str, Any] | None, target: str) -> Program:
        compiled = compile_graph(source, calibration, replace(options, target=target), progress)
        return Program(
            compiled.executable,
            file.stem if file else "program",
            graphs=compiled.graphs,
            made_from=paths_among(file, calibrate),
            progress=progress,
            replan=partial(planned, source, calibration),
            sample=compiled.first_sample,
        )

    with _compile_errors():
        check_progress(progress)
        source = parse()
        leaves = source.find("input", "public")
        shapes = {leaf["name"]: outside_shape(leaf["dims"], source.sizes) for leaf in leaves}
        calibration = None if calibrate is None else stacked_samples(calibrate, shapes)
        return planned(source, calibration, options.target)

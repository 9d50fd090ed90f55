"""A compiled program, and all that can be done with one."""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from kestrelc.errors import KestrelError
from kestrelc.ir.evaluate import evaluate
from kestrelc.ir.executable import Executable, Stage
from kestrelc.ir.graph import Graph
from kestrelc.ir.tensor import Array
from kestrelc.program import checking
from kestrelc.program.arguments import check_engine, expect
from kestrelc.program.destinations import Destination
from kestrelc.program.inputs import Arrays, Samples, named_arrays, stacked_samples
from kestrelc.program.machine import machine_factor
from kestrelc.program.outputs import check_files
from kestrelc.program.refusals import explaining
from kestrelc.runtime.engines import check_available, default_engine, open_engine
from kestrelc.runtime.engines.protocol import Engine
from kestrelc.runtime.evaluation.calls import Service
from kestrelc.runtime.evaluation.interpreter import interpreter
from kestrelc.runtime.files import arrays
from kestrelc.runtime.files.atomic import write_files
from kestrelc.runtime.files.results import INSECURE
from kestrelc.runtime.files.stored import PathLike, path_of
from kestrelc.runtime.parties.client import input_shapes
from kestrelc.runtime.parties.failures import engine_errors
from kestrelc.runtime.parties.session import Progress, Session, silent
from kestrelc.targets import TARGETS

if TYPE_CHECKING:
    import networkx as nx


class Program:
    """Made by `kestrelc.compile`, `compile_source` and `load`.

    Inputs are a mapping from names to anything that numpy can convert, or the path of a file of
    arrays. An engine is "vector", "openfhe", "seal" or "sim", and by default the program's target.
    """

    def __init__(
        self,
        executable: Executable,
        name: str,
        *,
        graphs: Mapping[str, Graph[Any]] | None = None,
        host: Callable[[Engine], Service] | None = None,
        made_from: Sequence[Path] = (),
        progress: Progress | None = None,
        replan: "Callable[[str], Program] | None" = None,
        sample: Mapping[str, Array] | None = None,
    ) -> None:
        # One of the calibration samples. It must reach no file for the server or the client.
        self._calibration_sample = sample
        self._replan = replan and cache(replan)
        self.executable, self.name = executable, name
        self._graphs, self._made_from, self._progress = graphs, made_from, progress or silent
        self._host = host or _interpreter_host(executable, self._progress)
        self._sessions: dict[str, Session] = {}

    def __repr__(self) -> str:
        p = self.executable.client.parameters
        security = f"{p.security_bits}-bit security" if p.security_bits else "INSECURE"
        return f"<kestrelc.Program {self.name}: ring {p.ring_dim}, {p.levels} levels, {security}>"

    @property
    def plan(self) -> dict[str, Any]:
        """What `kestrelc FILE --json` prints. Times are scaled to this machine."""
        target = self.executable.client.parameters.target
        plan, factor = copy.deepcopy(self.executable.plan), machine_factor(target)
        for part in (plan, *plan["stages"]):
            part["predicted_seconds"] *= factor
        return plan | {"target": target, "insecure": not plan["security_bits"]}

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return input_shapes(self.executable.client)

    @property
    def example(self) -> Mapping[str, Array]:
        """The input of a run that is given none."""
        if known := self._calibration_sample or self.executable.example:
            return known
        made_up, accepted = self._made_up
        if not accepted:
            raise KestrelError(
                "no input could be made up that this program accepts", hint="give one, with --input"
            )
        return made_up

    def planned_for(self, engine: str | None) -> "Program":
        """This program, or its source compiled again if `engine` needs a plan of its own."""
        check_engine(engine)
        if self._replan and engine in TARGETS and engine not in self.executable.client.engines:
            return self._replan(engine)
        return self

    def run(self, inputs: Arrays | None = None, engine: str | None = None) -> dict[str, Array]:
        """Encrypts, evaluates and decrypts. Keys are made once for each engine, and reused."""
        sample = self._sample(inputs)
        with explaining(self.executable, sample):
            return self._session(engine).run(sample)[0]

    def reference(self, inputs: Arrays | None = None) -> dict[str, Array]:
        """What the source means, in float64."""
        return evaluate(self.executable.reference, self._sample(inputs))

    def measure(
        self, inputs: Arrays | None = None, engine: str | None = None
    ) -> checking.Measurement:
        """As `run`, with the server's time and the error against `reference`."""
        sample = self._sample(inputs)
        return checking.measure(self.executable, self._session(engine), sample)

    def check(self, samples: Samples, engine: str | None = "sim") -> checking.CheckResult:
        """Runs every sample, counting refusals and measuring the error of the rest."""
        each = arrays.samples(stacked_samples(samples, self.input_shapes), self.input_shapes)
        return checking.check(
            self._runnable(engine).executable, self._session(engine), each, self._progress
        )

    def graph(self, name: str) -> "nx.DiGraph[int]":
        """The graph after the pass of that name."""
        return self._graph(name).to_networkx()

    def dump_ir(self, name: str = "all", format: Literal["text", "json", "dot"] = "text") -> str:
        from kestrelc.ir.printers import render

        expect(name, str, "the pass", "a name")
        if format not in ("text", "json", "dot"):
            raise KestrelError("the format must be 'text', 'json' or 'dot'")
        caveat = "" if self.executable.client.parameters.security_bits else f" ({INSECURE})"
        names = list(self._all_graphs()) if name == "all" else [name]
        dumps = {each: render(self._graph(each), format, each + caveat) for each in names}
        if format == "json" and name == "all":
            return json.dumps({each: json.loads(dump) for each, dump in dumps.items()})
        return "\n\n".join(dump.rstrip() for dump in dumps.values())

    def save(self, path: PathLike | None = None, *, report: PathLike | None = None) -> list[Path]:
        """Writes NAME.c, NAME.py, NAME.kc or DIR/, and an HTML report: all of them, or nothing."""
        files: list[tuple[Path, bytes]] = []
        program = self
        if path is not None:
            destination = Destination.named(path)
            destination.check(self._made_from)
            program = self.planned_for(destination.engine)
            self._progress(f"writing {path}")
            # Emitted Python cannot make up an input for itself.
            example = program._made_up[0] if destination.kind == ".py" else {}
            stored = replace(program.executable, example=example)
            files += destination.files(stored, self.name).items()
        if report is not None:
            from kestrelc.report import render_report

            check_files([path_of(report, "the report")], self._made_from)
            self._progress(f"writing {report}")
            shown = replace(program.executable, example=program._made_up[0])
            page = render_report(program._all_graphs(), shown)
            files.append((Path(report), page.encode()))
        written = [name for name, _ in files]
        check_files(written, self._made_from, new_folder=True)
        write_files(dict(files))
        return written

    def _sample(self, inputs: Arrays | None) -> dict[str, Array]:
        given = self.example if inputs is None else named_arrays(inputs)
        return arrays.conform(given, self.input_shapes)

    @cached_property
    def _made_up(self) -> tuple[dict[str, Array], bool]:
        from kestrelc.program.example import example_input

        self._progress("making up an input")
        return example_input(self.executable.fitted)

    def _runnable(self, engine: str | None) -> "Program":
        if isinstance(engine, str) and self._replan:
            check_available(engine)
        return self.planned_for(engine)

    def _session(self, engine: str | None) -> Session:
        if (other := self._runnable(engine)) is not self:
            return other._session(engine)
        spec = self.executable.client
        name = engine or default_engine(spec)
        if name not in self._sessions:
            with engine_errors("accept the program's parameters"):
                opened = open_engine(spec, engine)
            self._sessions[name] = Session(spec, opened, self._host, self._progress)
        return self._sessions[name]

    def _all_graphs(self) -> dict[str, Graph[Any]]:
        if self._graphs is None:
            raise KestrelError(
                "a saved program does not keep the graphs of its passes",
                hint="use its .kdsl source",
            )
        return dict(self._graphs)

    def _graph(self, name: str) -> Graph[Any]:
        expect(name, str, "the pass", "a name")
        graphs = self._all_graphs()
        if name not in graphs:
            raise KestrelError(f"no pass is called {name!r}", hint=f"choose from {list(graphs)}")
        return graphs[name]


def _interpreter_host(executable: Executable, progress: Progress) -> Callable[[Engine], Service]:
    numbers = {stage.name: number for number, stage in enumerate(executable.stages, 1)}

    def observer(stage: Stage) -> None:
        progress(f"evaluated stage {numbers[stage.name]} of {len(numbers)}: {stage.name}")

    # The simulator's stages go by too fast to read, and would hide which sample it has reached.
    return lambda engine: interpreter(
        executable, engine, None if engine.name == "sim" else observer
    )

"""Files whose checksums are right, but whose parts contradict each other."""

from dataclasses import replace

import pytest

import kestrelc
from kestrelc.cli import main
from kestrelc.ir.spec import Step
from kestrelc.runtime.formats.client_file import client_file_bytes
from kestrelc.runtime.formats.program_file import executable_to_bytes


def with_endless_run(spec):
    (part, *_), upload = spec.uploads[0].placement, spec.uploads[0]
    walks = tuple(replace(walk, runs=((0, 0, 1 << 50),)) for walk in part.walks)
    return replace(spec, uploads=(replace(upload, placement=(replace(part, walks=walks),)),))


CLIENT_FAULTS = {
    "endless run": with_endless_run,
    "huge ring": lambda s: replace(s, parameters=replace(s.parameters, ring_dim=1 << 40)),
    "no slots": lambda s: replace(s, parameters=replace(s.parameters, slots=0)),
    "missing axes": lambda s: replace(s, sizes={}),
    "missing inputs": lambda s: replace(s, inputs={}),
    "unknown op": lambda s: replace(s, steps=(*s.steps, Step("pickle", (0,)))),
    "missing replies": lambda s: replace(s, reply_levels=()),
}
PROGRAM_FAULTS = {
    "missing stage": lambda e: replace(e, stages=e.stages[1:]),
    "missing vectors": lambda e: replace(e, vectors=()),
    "missing keys": lambda e: replace(e, client=replace(e.client, rotations=())),
    "foreign example": lambda e: replace(e, example={"other": e.vectors[0].values}),
    "missing plan": lambda e: replace(e, plan={}),
}


@pytest.mark.parametrize("fault", CLIENT_FAULTS)
def test_a_client_file_is_refused_before_any_key_is_made(fault, small_program, tmp_path):
    path = tmp_path / "a.client.json"
    path.write_bytes(client_file_bytes(CLIENT_FAULTS[fault](small_program.executable.client)))
    with pytest.raises(kestrelc.KestrelError, match="its parts do not agree"):
        kestrelc.keygen(path, tmp_path / "keys")


@pytest.mark.parametrize("fault", PROGRAM_FAULTS)
def test_a_program_is_refused_before_it_runs(fault, small_program, tmp_path, capsys):
    path = tmp_path / "a.kc"
    path.write_bytes(executable_to_bytes(PROGRAM_FAULTS[fault](small_program.executable)))
    assert main(["run", str(path), "--engine", "sim"]) == 1
    assert "its parts do not agree" in capsys.readouterr().err


def test_a_side_file_with_an_impossible_name_is_refused(tmp_path):
    path = tmp_path / "a.c"
    path.write_text("/*\nkestrelc-data file=a%00.data sha256=0\n*/")
    with pytest.raises(kestrelc.KestrelError, match="null byte"):
        kestrelc.load(path)

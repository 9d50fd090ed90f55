"""Which engine a command plans for, and what it says when a program suits another."""

import json

import numpy as np
import pytest

import kestrelc
from tests.deploy.small_attention import ENGINES, SOURCE


@pytest.mark.parametrize(
    ("words", "target"),
    [
        ("", "vector"),
        ("-o out.c", "vector"),
        ("-o out.py", "openfhe"),
        ("-o server/", "openfhe"),
        ("--target seal -o out.kc", "seal"),
    ],
)
def test_the_output_implies_a_target(words, target, cli):
    plan = json.loads(cli(f"attn.kdsl --insecure --json {words}").out)
    assert plan["target"] == plan["engines"][0] == target


@pytest.mark.parametrize("engine", ENGINES)
def test_a_source_is_planned_for_the_engine_and_keys_follow_the_target(engine, cli):
    result = json.loads(cli(f"run attn.kdsl --insecure --engine {engine} --json").out)
    assert result["engine"] == result["target"] == engine
    cli(f"attn.kdsl --insecure --target {engine} -o out.kc")
    assert json.loads(cli("run out.kc --engine sim --json").out)["target"] == engine
    secret, _ = kestrelc.keygen("out.client.json", "keys", insecure=True)
    assert kestrelc.runtime.files.stored.Stored.of(secret, "").label().engine == engine


@pytest.mark.parametrize(
    ("line", "target"),
    [
        ("run attn.kc --engine seal", "seal"),
        ("keygen attn.client.json -o keys/ --engine openfhe", "openfhe"),
        ("attn.kc -o out.py", "openfhe"),
        ("attn.kc -o server/", "openfhe"),
    ],
)
def test_a_stored_program_says_how_to_compile_for_another_engine(line, target, cli):
    status, _, err = cli(line)
    assert status == 1 and f"--target {target}" in err


@pytest.mark.parametrize(
    "line", ["attn.kdsl --target vector -o out.py", "run attn.kdsl --target seal --engine vector"]
)
def test_a_contradiction_is_wrong_usage(line, cli):
    assert cli(line).status == 2


def test_a_program_from_source_can_still_write_openfhe_code(tmp_path):
    (script,) = kestrelc.compile_source(SOURCE, insecure=True).save(tmp_path / "attn.py")
    assert "planned for the engine openfhe" in script.read_text()


def test_a_tolerance_that_takes_two_primes_a_level():
    source = "axis i = 8\ninput x[i] in [-1, 1]\npublic g[i] in [0, 2]\n"
    source += "output y[i] = x * x * g + g / 3\n"
    program, x = kestrelc.compile_source(source, tolerance=3e-12), np.linspace(-1, 1, 8)
    assert max(map(len, program.executable.client.parameters.chain.levels[1:])) == 2
    assert np.abs(program.run({"x": x, "g": 1 + x})["y"] - (x * x + 1 / 3) * (1 + x)).max() <= 3e-12


def test_an_unknown_target_is_named():
    with pytest.raises(kestrelc.CompileError, match="no target is called 'lattigo'"):
        kestrelc.compile_source(SOURCE, target="lattigo")

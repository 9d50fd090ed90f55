"""The examples compile and run, their data fits them, and their promises and biases are right."""

import numpy as np
import pytest

import kestrelc
from kestrelc.frontend import parse_file
from kestrelc.ir.evaluate import evaluate, trace
from kestrelc.ir.tensor import outside_shape
from tests.conftest import EXAMPLES

SOURCES = sorted(EXAMPLES.glob("*.kdsl"))
CALIBRATED = [path.stem for path in SOURCES if "make_data.py" in path.read_text()]
PROMISED = [path.stem for path in SOURCES if path.stem not in CALIBRATED]


@pytest.mark.parametrize("name", [path.stem for path in SOURCES])
def test_it_compiles_and_meets_the_tolerance_on_the_simulator(name, examples, tmp_path):
    data = examples / "data"
    calibration = data / f"{name}.calibration.npz" if name in CALIBRATED else None
    options = {"max_levels": 23} if name == "stacked" else {}
    kestrelc.compile(examples / f"{name}.kdsl", calibration, **options).save(tmp_path / "a.kc")
    program = kestrelc.load(tmp_path / "a.kc")
    assert program.plan["security_bits"] == 128
    assert bool(program.plan["bootstraps"]) == (name == "stacked")
    if calibration:
        held_out = np.load(data / f"{name}.held_out.npz")
        result = program.check({key: array[:3] for key, array in held_out.items()})
    else:
        result = program.check([program.example])
    assert result.refused <= result.samples // 2
    assert result.max_abs_error <= program.plan["predicted_error"] <= 1e-3


def first_sample(examples, name):
    samples = np.load(examples / "data" / f"{name}.held_out.npz")
    return {key: array[0] for key, array in samples.items()}


@pytest.mark.parametrize("name", CALIBRATED)
def test_generated_data_gives_scores_of_a_few_units(name, examples):
    steps = trace(parse_file(examples / f"{name}.kdsl"), first_sample(examples, name))
    score = next(value.array for node, _, value in steps if node.info.name == "score")
    assert 1 < np.abs(score).max() < 8


@pytest.mark.parametrize("name", PROMISED)
def test_drawn_inputs_keep_every_promise(name):
    graph = parse_file(EXAMPLES / f"{name}.kdsl")
    ranges = {node.args[0]: (node["lo"], node["hi"]) for node in graph.find("promise")}
    random = np.random.default_rng(0)
    for _ in range(20):
        inputs = {
            node["name"]: random.uniform(*ranges[node], outside_shape(node["dims"], graph.sizes))
            for node in graph.find("input", "public")
        }
        for node, _, value in trace(graph, inputs):
            if node.op == "promise":
                assert node["lo"] <= value.array.min() and value.array.max() <= node["hi"]


def test_the_t5_example_has_t5s_buckets(examples, transformers):
    import torch
    from safetensors.torch import load_file

    config = transformers.T5Config(
        num_heads=2, relative_attention_num_buckets=16, relative_attention_max_distance=20
    )
    module = transformers.models.t5.modeling_t5.T5Attention(config, True)
    module.load_state_dict(load_file(examples / "data" / "t5_bias.safetensors"), strict=False)
    inputs = first_sample(examples, "t5_bias")
    q, k, v = (torch.tensor(inputs[name]).double() for name in "qkv")
    expected = (q @ k.mT + module.compute_bias(16, 16)[0].detach()).softmax(-1) @ v
    found = evaluate(parse_file(examples / "t5_bias.kdsl"), inputs)["out"]
    np.testing.assert_allclose(found, expected.numpy(), atol=1e-12)

"""The attention cores that the benchmarks run: their sources, and their activations.

    python -m benchmarks.workloads [NAME...]

writes workloads/NAME.{calibration,held_out,input}.npz. All but `narrow` need the `import` extra.
"""

import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import kestrelc

FOLDER = Path("workloads")
CALIBRATION, HELD_OUT = 128, 100
Arrays = dict[str, np.ndarray]


class Model(NamedTuple):
    name: str
    causal: bool


MODELS = {
    "minilm": Model("sentence-transformers/all-MiniLM-L6-v2", False),
    "bert": Model("google-bert/bert-base-uncased", False),
    "gpt2": Model("openai-community/gpt2", True),
    "smollm2": Model("HuggingFaceTB/SmolLM2-135M-Instruct", True),
}
# The model, layer and tokens of each.
WORKLOADS = {
    "minilm": ("minilm", 5, 32),
    "bert": ("bert", 0, 128),
    "gpt2": ("gpt2", 4, 64),
    "bert2": ("bert", 2, 64),
    "smol20": ("smollm2", 20, 64),
    "smol28": ("smollm2", 28, 64),
}


def core_source(arrays: Arrays, mask: str = "") -> str:
    """For q, k and v as [..., head, token, feature], with Hugging Face's grouping of heads."""
    (heads, tokens, features), kv = arrays["q"].shape[-3:], arrays["k"].shape[-3]
    return f"""axis t = {tokens}, s = {tokens}, kv = {kv}, g = {heads // kv}, d = {features}
input q[(kv g), t, d]
input k[kv, s, d]
input v[kv, s, d]
score = dot(q, k, d) / sqrt(len(d))
p = softmax({f"where({mask}, score, -inf)" if mask else "score"}, s)
output out[(kv g), t, d] = dot(p, v, s)
"""


def mask_of(model: str) -> str:
    return "s <= t" if MODELS[model].causal else ""


def source_of(name: str, arrays: Arrays) -> str:
    if name == "narrow":
        example = Path(__file__).parents[1] / "examples" / "attn.kdsl"
        return example.read_text().replace("(g kv)", "(kv g)")
    return core_source(arrays, mask_of(WORKLOADS[name][0]))


def compile_core(source: str, calibration: Arrays | None, verdict: bool, **options):
    """A core has no weights, and so sends witnesses. A loaded weight of 1 gives it a verdict."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "one.npy"), 1.0)
        weighted = f'const one = load("one.npy")\n{source.rstrip()} * one\n'
        chosen = weighted if verdict else source
        program = kestrelc.compile_source(chosen, calibration, directory=folder, **options)
    assert program.plan["verdict"] == (verdict and program.plan["guard"])
    return program


def english(tokens: int) -> list[str]:
    """Passages of Python's own help text, which every installation has."""
    words = " ".join(topics.values()).split()
    passages = [" ".join(words[i : i + tokens]) for i in range(0, len(words) - tokens, tokens)]
    return random.Random(0).sample(passages, CALIBRATION + HELD_OUT)


def activations(model: str, texts: list[str], tokens: int) -> Iterator[Arrays]:
    """What each layer's attention receives."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    name = MODELS[model].name
    ids = AutoTokenizer.from_pretrained(name)(texts, truncation=True, max_length=tokens)
    network = AutoModel.from_pretrained(name, attn_implementation="sdpa", dtype=torch.float32)
    functional = torch.nn.functional
    attention = functional.scaled_dot_product_attention
    with patch.object(functional, attention.__name__, wraps=attention) as spy, torch.no_grad():
        network.eval()(torch.tensor(ids["input_ids"]))
    for call in spy.call_args_list:
        yield {key: tensor.numpy() for key, tensor in zip("qkv", call.args, strict=False)}


def split(arrays: Arrays) -> dict[str, Arrays]:
    parts = {
        "calibration": slice(CALIBRATION),
        "held_out": slice(CALIBRATION, None),
        "input": CALIBRATION,
    }
    return {part: {key: x[index] for key, x in arrays.items()} for part, index in parts.items()}


def make(name: str) -> Arrays:
    if name == "narrow":
        rng, sizes = np.random.default_rng(0), {"q": (0.5, 16), "k": (0.5, 8), "v": (1, 8)}
        shape = CALIBRATION + HELD_OUT, 4, 128
        return {key: rng.uniform(-b, b, np.insert(shape, 1, h)) for key, (b, h) in sizes.items()}
    model, layer, tokens = WORKLOADS[name]
    return list(activations(model, english(tokens), tokens))[layer]


def path_of(name: str, part: str) -> Path:
    """Makes the workload first, if it is missing."""
    if not (FOLDER / f"{name}.{part}.npz").exists():
        FOLDER.mkdir(exist_ok=True)
        for each, arrays in split(make(name)).items():
            np.savez(FOLDER / f"{name}.{each}.npz", **arrays)
    return FOLDER / f"{name}.{part}.npz"


if __name__ == "__main__":
    for workload in sys.argv[1:] or ["narrow", *WORKLOADS]:
        print(path_of(workload, "calibration"))

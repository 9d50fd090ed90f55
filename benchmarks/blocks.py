"""One whole transformer block, from real hidden states, against the model's own output.

    python -m benchmarks.blocks NAME... [--engine sim]

The first run of each needs the `import` extra, and writes workloads/NAME_block/.
"""

import argparse
import resource
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save_file

import kestrelc
from benchmarks.tables import Table
from benchmarks.workloads import CALIBRATION, FOLDER, MODELS, english

HEADER = """axis t = {tokens}, s = {tokens}, m = {c.hidden_size}, n = len(m)
axis f = {c.intermediate_size}, kv = {kv}, g = {group}, d = {features}
input x[t, m]
"""
ENCODER = """
def linear(x, key, source, *target):
    const w[target, source] = load("block.safetensors", "{key}.weight")
    const b[target] = load("block.safetensors", "{key}.bias")
    return dot(x, w, source) + b

def norm(x, key):
    const gain[m] = load("block.safetensors", "{key}.LayerNorm.weight")
    const bias[m] = load("block.safetensors", "{key}.LayerNorm.bias")
    return layernorm(x, m, eps=1e-12) * gain + bias

const wo[n, (kv d)] = load("block.safetensors", "attention.output.dense.weight")
const bo[n] = load("block.safetensors", "attention.output.dense.bias")

y = rename(x, t, s)
q = linear(x, "attention.self.query", m, kv, d)
k = linear(y, "attention.self.key", m, kv, d)
v = linear(y, "attention.self.value", m, kv, d)
score = dot(q, k, d) / sqrt(len(d))
attended = dot(dot(softmax(score, s), v, s), wo, kv, d) + bo
x = norm(x + rename(attended, n, m), "attention.output")
hidden = gelu(linear(x, "intermediate.dense", m, f))
output out[t, m] = norm(x + linear(hidden, "output.dense", f, m), "output") within 1e-2
"""
DECODER = """
def linear(x, key, source, *target):
    const w[target, source] = load("block.safetensors", "{key}.weight")
    return dot(x, w, source)

def norm(x, key):
    const gain[m] = load("block.safetensors", "{key}.weight")
    return rmsnorm(x, m, eps=1e-5) * gain

const wo[n, (kv g d)] = load("block.safetensors", "self_attn.o_proj.weight")

normed = norm(x, "input_layernorm")
y = rename(normed, t, s)
q = rope(linear(normed, "self_attn.q_proj", m, kv, g, d), t, d, base=100000)
k = rope(linear(y, "self_attn.k_proj", m, kv, d), s, d, base=100000)
v = linear(y, "self_attn.v_proj", m, kv, d)
score = dot(q, k, d) / sqrt(len(d))
attended = dot(dot(softmax(where(s <= t, score, -inf), s), v, s), wo, kv, g, d)
x = x + rename(attended, n, m)
normed = norm(x, "post_attention_layernorm")
hidden = silu(linear(normed, "mlp.gate_proj", m, f)) * linear(normed, "mlp.up_proj", m, f)
output out[t, m] = x + linear(hidden, "mlp.down_proj", f, m) within 1e-2
"""


class Block(NamedTuple):
    layer: int
    tokens: int
    module: str
    source: str


BLOCKS = {
    "minilm": Block(2, 32, "encoder.layer", ENCODER),
    "bert": Block(0, 128, "encoder.layer", ENCODER),
    "smollm2": Block(1, 32, "layers", DECODER),
}


def write(name: str, folder: Path) -> None:
    import torch
    from transformers import AutoModel, AutoTokenizer

    block, model = BLOCKS[name], MODELS[name].name
    texts = english(block.tokens)[: CALIBRATION + 8]
    ids = AutoTokenizer.from_pretrained(model)(texts, truncation=True, max_length=block.tokens)
    network = AutoModel.from_pretrained(model, dtype=torch.float64).eval()
    layers = network.get_submodule(block.module)
    # The last hidden state of some models is normed, so one more layer stays.
    del layers[block.layer + 2 :]
    with torch.no_grad():
        states = network(torch.tensor(ids["input_ids"]), output_hidden_states=True).hidden_states
    x, out = (state.numpy() for state in states[block.layer : block.layer + 2])
    c = network.config
    kv = getattr(c, "num_key_value_heads", c.num_attention_heads)
    group, features = c.num_attention_heads // kv, c.hidden_size // c.num_attention_heads
    folder.mkdir(parents=True, exist_ok=True)
    weights = {key: w.float().numpy() for key, w in layers[block.layer].state_dict().items()}
    save_file(weights, folder / "block.safetensors")
    np.savez(folder / "calibration.npz", x=x[:CALIBRATION])
    np.savez(folder / "held_out.npz", x=x[CALIBRATION:], out=out[CALIBRATION:])
    header = HEADER.format(tokens=block.tokens, c=c, kv=kv, group=group, features=features)
    (folder / "block.kdsl").write_text(header + block.source)


def measure(name: str, engine: str) -> dict[str, object]:
    folder = FOLDER / f"{name}_block"
    if not (folder / "block.kdsl").exists():
        write(name, folder)
    start = time.perf_counter()
    program = kestrelc.compile(folder / "block.kdsl", folder / "calibration.npz")
    compiling, plan = time.perf_counter() - start, program.plan
    held_out = np.load(folder / "held_out.npz")
    run = program.measure({"x": held_out["x"][0]}, engine)
    shown = ("ring_dim", "levels", "bootstraps", "error_bound", "predicted_seconds")
    return {
        "Block": name,
        "Engine": engine,
        **{key: plan[key] for key in shown},
        "Seconds": run.eval_seconds,
        "Error against the model": float(np.abs(run.outputs["out"] - held_out["out"][0]).max()),
        "Peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "Compiling, seconds": compiling,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=BLOCKS)
    parser.add_argument("--engine", default="vector")
    args, table = parser.parse_args(), Table()
    for name in args.names:
        table.row(measure(name, args.engine))


if __name__ == "__main__":
    main()

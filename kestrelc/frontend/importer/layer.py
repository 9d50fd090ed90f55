"""Imports one layer: drafts its files, checks them against the model, and only then moves them."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import save

from kestrelc.errors import KestrelError
from kestrelc.frontend import parse_file
from kestrelc.frontend.importer.passages import Texts, read_text, sample_texts
from kestrelc.frontend.importer.source import WEIGHTS_FILE, layer_source
from kestrelc.ir.evaluate import evaluate
from kestrelc.ir.tensor import Array
from kestrelc.runtime.files.atomic import replacing

if TYPE_CHECKING:
    from kestrelc.frontend.importer.checkpoint import Checkpoint
    from kestrelc.frontend.importer.probe import Probe

SOURCE_FILE, CALIBRATION_FILE, HELD_OUT_FILE = "layer.kdsl", "calibration.npz", "held_out.npz"
FILES = (SOURCE_FILE, WEIGHTS_FILE, CALIBRATION_FILE, HELD_OUT_FILE)
CHECKED_SAMPLES = 8
# Of the largest output. transformers keeps rotary tables and RMS norms in float32 in any model.
RELATIVE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class ImportedLayer:
    source: Path
    weights: Path
    calibration: Path
    held_out: Path
    calibration_samples: int
    held_out_samples: int
    # The largest difference between the source and the model's own attention, in float64.
    max_abs_error: float


def import_layer(
    model: str | Path,
    layer: int,
    tokens: int,
    text: Path,
    directory: Path,
    *,
    padded: bool = False,
    samples: int = 128,
    held_out: int = 100,
    progress: Callable[[str], None] = lambda message: None,
) -> ImportedLayer:
    """Write attention layer `layer` (from 0) of a hub model or local folder into `directory`.

    `samples` and `held_out` passages of `text` become inputs, or fewer if it is short. With
    `padded`, the layer takes a mask `keep` and the samples have every length up to `tokens`.
    """
    text, directory = Path(text), Path(directory)
    if tokens < 1 or samples < 2 or held_out < 1:
        raise KestrelError("import needs at least 1 token, 2 calibration samples and 1 held out")
    _check_destination(directory)
    corpus = read_text(text)
    try:
        from kestrelc.frontend.importer.checkpoint import Checkpoint
        from kestrelc.frontend.importer.probe import Probe
    except ImportError as error:
        raise KestrelError(
            f"importing a model needs torch and transformers: {error}",
            hint="in kestrelc's source folder, run: pip install '.[import]'",
        ) from None

    progress(f"loading {model}")
    checkpoint = Checkpoint(model)
    _check_request(checkpoint, layer, tokens)
    calibration_texts, held_out_texts = sample_texts(
        corpus, checkpoint.load_tokenizer(), tokens, padded, samples, held_out
    )
    made = len(calibration_texts), len(held_out_texts)
    probe = Probe(checkpoint.load_model(layer), checkpoint.family, layer)

    short = (
        "" if made == (samples, held_out) else f" (too little text for {samples} and {held_out})"
    )
    progress(f"making {made[0]} calibration and {made[1]} held-out samples{short}")
    calibration_inputs = _inputs(probe, calibration_texts, padded)
    held_out_inputs = _inputs(probe, held_out_texts, padded)
    source = layer_source(probe.attention, checkpoint.name, layer, tokens, padded)
    try:
        with tempfile.TemporaryDirectory(prefix="kestrelc-") as folder:
            draft = Path(folder)
            (draft / SOURCE_FILE).write_bytes(source.encode())
            (draft / WEIGHTS_FILE).write_bytes(save(dict(probe.attention.weights)))
            np.savez(draft / CALIBRATION_FILE, **calibration_inputs)
            np.savez(draft / HELD_OUT_FILE, **held_out_inputs)
            progress("checking the source against the model's own attention")
            error_found = _check_source(draft / SOURCE_FILE, probe, held_out_texts, held_out_inputs)
            _publish(draft, directory)
    except OSError as error:
        raise KestrelError(f"cannot write {directory}: {error.strerror}") from None
    return ImportedLayer(
        source=directory / SOURCE_FILE,
        weights=directory / WEIGHTS_FILE,
        calibration=directory / CALIBRATION_FILE,
        held_out=directory / HELD_OUT_FILE,
        calibration_samples=made[0],
        held_out_samples=made[1],
        max_abs_error=error_found,
    )


def _check_destination(directory: Path) -> None:
    """Catches, before any work, what would otherwise stop the move with some files replaced."""
    for name in FILES:
        # Unlike Path.is_dir, this does not raise on a path that is forbidden or too long.
        if os.path.isdir(directory / name):  # noqa: PTH112
            raise KestrelError(f"cannot write {directory / name}: it is a folder")


def _check_request(checkpoint: "Checkpoint", layer: int, tokens: int) -> None:
    layers = checkpoint.config.num_hidden_layers
    if not 0 <= layer < layers:
        raise KestrelError(f"{checkpoint.name} has layers 0 to {layers - 1}, and no layer {layer}")
    most = checkpoint.family.max_tokens(checkpoint.config)
    if tokens > most:
        raise KestrelError(f"{checkpoint.name} takes at most {most} tokens, not {tokens}")


def _inputs(probe: "Probe", texts: Texts, padded: bool) -> dict[str, Any]:
    states = {"x": probe.hidden_states(texts)}
    return states | {"keep": texts.keep} if padded else states


def _check_source(source: Path, probe: "Probe", texts: Texts, inputs: dict[str, Array]) -> float:
    """The largest error over a few samples, the shortest and the longest among them."""
    by_length = np.argsort(texts.keep.sum(axis=1), kind="stable")
    chosen = np.unique(by_length[np.linspace(0, len(texts) - 1, CHECKED_SAMPLES).astype(int)])
    expected = probe.exact_output(texts[chosen], inputs["x"][chosen])
    graph = parse_file(source)
    found = [
        evaluate(graph, {name: array[sample] for name, array in inputs.items()})["out"]
        for sample in chosen
    ]
    error, largest = float(np.abs(found - expected).max()), np.abs(expected).max()
    if not error <= RELATIVE_TOLERANCE * largest:
        raise KestrelError(
            f"the imported source differs from the model's own attention by {error:.2g}, "
            f"on outputs as large as {largest:.2g}",
            hint="the model may use an option that import does not know",
        )
    return error


def _publish(draft: Path, directory: Path) -> None:
    """Copies every file in full before any takes its name."""
    new_folders = [folder for folder in (directory, *directory.parents) if not folder.exists()]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as pending:
            for name in FILES:
                target = pending.enter_context(replacing(directory / name))
                with (draft / name).open("rb") as drafted:
                    shutil.copyfileobj(drafted, target)
                target.flush()
    except BaseException:
        for folder in new_folders:
            with suppress(OSError):
                folder.rmdir()
        raise

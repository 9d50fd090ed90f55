"""Loads a tokenizer and the first layers of a model, from safetensors files alone."""

import copy
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file, logging

from kestrelc.errors import KestrelError
from kestrelc.frontend.importer.families import family_of

LAYER_NUMBER = re.compile(r"(?:^|\.)(?:layer|layers|h)\.(\d+)\.")
PLAIN_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Checkpoint:
    """A hub name or local folder whose configuration is supported. Weights load on request."""

    def __init__(self, model: str | Path) -> None:
        self.location = str(model)
        folder = Path(model)
        with self._loading("configuration"):
            is_path = isinstance(model, Path) or model.startswith((".", "/")) or folder.exists()
            if is_path and not folder.is_dir():
                raise KestrelError(f"{model} is not a folder", hint="give a hub name or a folder")
            self.name = folder.resolve().name if is_path else self.location
            if self._find("adapter_config.json"):
                raise KestrelError(
                    f"{self.location} holds an adapter (adapter_config.json)",
                    hint="merge it into its model, with peft's merge_and_unload, and save that",
                )
            self._require("config.json")
            self.family = family_of(transformers.PreTrainedConfig.get_config_dict(self.location)[0])
            # model_type alone does not decide the class: a Mistral with layer_types is a Ministral.
            self.config = transformers.AutoConfig.from_pretrained(
                self.location, trust_remote_code=False
            )

    def load_tokenizer(self) -> Any:
        with self._loading("tokenizer"):
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self.location, trust_remote_code=False, truncation_side="right"
            )
        # Without its files, a tokenizer still loads, and knows only its special tokens.
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise KestrelError(
                f"{self.location} has no tokenizer",
                hint="save one beside the model, with tokenizer.save_pretrained",
            )
        return tokenizer

    def load_model(self, last_layer: int) -> Any:
        """The model in float32, without its head and without the layers after `last_layer`."""
        with self._loading("weights"):
            # A copy, since building one anew would derive other settings from the shorter depth.
            config = copy.deepcopy(self.config)
            config.num_hidden_layers = last_layer + 1
            # Given a location, transformers would fetch every shard, and may read a pickle or
            # ask the hub to convert one. Given tensors, it reads nothing.
            model, report = transformers.MODEL_MAPPING[type(config)].from_pretrained(
                None,
                config=config,
                state_dict=self._read_tensors(last_layer),
                dtype=torch.float32,
                # Eager attention rounds its softmax to float32, even in a float64 model.
                attn_implementation="sdpa",
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        # transformers has filled these with random numbers.
        unusable = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        if needed := sorted(key for key in unusable if not key.startswith("pooler.")):
            raise KestrelError(
                f"the weights of {self.location} do not match its config.json: "
                f"{needed[0]} is missing or has another shape"
            )
        return model.eval().requires_grad_(False)

    def _read_tensors(self, last_layer: int) -> dict[str, Any]:
        file_of = self._weight_files()
        names = self._needed(file_of, last_layer)
        tensors: dict[str, Any] = {}
        for file in sorted({file_of[key] for key in names}):
            with safe_open(self._require(file), framework="pt") as stored:
                present = names.keys() & stored.keys()
                tensors |= {names[key]: stored.get_tensor(key) for key in sorted(present)}
        for key, tensor in tensors.items():
            if key.endswith(".weight") and tensor.dtype not in PLAIN_DTYPES:
                raise KestrelError(f"quantised weights ({key} is {tensor.dtype}) are not supported")
            if key.endswith((".weight", ".bias")) and not tensor.isfinite().all():
                raise KestrelError(f"{key} in {self.location} holds NaN or infinity")
        return tensors

    def _weight_files(self) -> dict[str, str]:
        """The file that holds each tensor."""
        named = getattr(self.config, "transformers_weights", None)
        candidates = [named] if named else [SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME]
        for file in candidates:
            if file.endswith(".safetensors.index.json") and (index := self._find(file)):
                return dict(json.loads(index.read_bytes())["weight_map"])
            if file.endswith(".safetensors") and (whole := self._find(file)):
                with safe_open(whole, framework="pt") as stored:
                    return dict.fromkeys(stored.keys(), file)
        raise KestrelError(
            f"{self.location} has no {named or SAFE_WEIGHTS_NAME} that import can read",
            hint="pickled weights (pytorch_model.bin) can run code, so import never reads them",
        )

    def _needed(self, stored: Collection[str], last_layer: int) -> dict[str, str]:
        """The tensors to read, each with the name under which the model takes it."""

        def is_needed(key: str) -> bool:
            number = LAYER_NUMBER.search(key)
            return int(number[1]) <= last_layer if number else not key.startswith("lm_head.")

        names = {key: key for key in filter(is_needed, stored)}
        embeddings, head = self.family.embeddings, self.family.head
        # Of two tied tensors only one is saved, and it may be either.
        only_head = head in stored and not any(key.endswith(embeddings) for key in stored)
        if only_head and self.config.tie_word_embeddings:
            names[head] = embeddings
        return names

    def _find(self, file: str) -> Path | None:
        found = cached_file(self.location, file, _raise_exceptions_for_missing_entries=False)
        return Path(found) if found else None

    def _require(self, file: str) -> Path:
        if found := self._find(file):
            return found
        raise KestrelError(f"{self.location} has no {file}")

    @contextmanager
    def _loading(self, part: str) -> Iterator[None]:
        """Keeps transformers quiet, and turns its many kinds of exception into one."""
        verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        except KestrelError:
            raise
        except Exception as error:
            raise KestrelError(f"cannot load the {part} of {self.location}: {error}") from error
        finally:
            logging.set_verbosity(verbosity)
            if had_bars:
                logging.enable_progress_bar()

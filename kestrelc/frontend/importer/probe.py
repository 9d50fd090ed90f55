"""Runs a model as far as one attention module, and that module by itself in float64."""

import copy
import inspect
from typing import Any

import numpy as np
import torch

from kestrelc.errors import KestrelError
from kestrelc.frontend.importer.families import Family
from kestrelc.frontend.importer.passages import Texts
from kestrelc.ir.tensor import Array

TOKENS_PER_BATCH = 2048


class _Reached(Exception):
    """Ends a forward pass, carrying the arguments that the attention module was about to get."""


class Probe:
    def __init__(self, model: Any, family: Family, layer: int) -> None:
        self._model = model
        self._module = model.get_submodule(family.attention_path.format(layer))
        self._output_path = family.output_path
        self.attention = family.describe(model.config, self._module, layer)

    def hidden_states(self, texts: Texts) -> Array:
        """What the projections read, as float32 [sample, token, hidden]."""
        if texts.ids.max() >= self._model.config.vocab_size:
            raise KestrelError(
                f"the tokenizer does not match the model: it gives token {texts.ids.max()}, "
                f"and the model has {self._model.config.vocab_size}"
            )
        count, tokens = texts.ids.shape
        states = np.empty((count, tokens, self.attention.hidden), np.float32)
        step = max(1, TOKENS_PER_BATCH // tokens)
        for start in range(0, count, step):
            batch = slice(start, start + step)
            states[batch] = self._arguments(texts[batch])["hidden_states"].numpy()
        if not np.isfinite(states).all():
            raise KestrelError("the model's hidden states are not finite in float32")
        return states

    def exact_output(self, texts: Texts, states: Array) -> Array:
        """The output projection's result for the hidden states of `texts`, in float64.

        The mask and the rotary tables are those that the model itself hands to the module.
        """
        arguments = self._arguments(texts) | {"hidden_states": torch.from_numpy(states).double()}
        module = copy.deepcopy(self._module).double()
        outputs = []
        module.get_submodule(self._output_path).register_forward_hook(
            lambda _module, _inputs, output: outputs.append(output)
        )
        module(**arguments)
        return np.asarray(outputs[0].numpy())

    def _arguments(self, texts: Texts) -> dict[str, Any]:
        def stop(module: Any, positional: tuple[Any, ...], named: dict[str, Any]) -> None:
            names = inspect.signature(module.forward).parameters
            raise _Reached(dict(zip(names, positional, strict=False)) | named)

        try:
            with self._module.register_forward_pre_hook(stop, with_kwargs=True):
                self._model(
                    input_ids=torch.from_numpy(texts.ids),
                    attention_mask=torch.from_numpy(texts.keep),
                    use_cache=False,
                )
        except _Reached as reached:
            return dict(reached.args[0])
        # Some settings contradict each other only when the masks are made.
        except (KeyError, TypeError, ValueError) as error:
            raise KestrelError(f"transformers cannot run this model: {error!r}") from error
        raise AssertionError("the model never called its attention module")

"""Cuts a text into disjoint passages, and tokenises each as if a user had sent it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kestrelc.errors import KestrelError
from kestrelc.ir.tensor import Array

FEWEST_PASSAGES = 8
# The end of a word. Text without spaces has none nearby, and is cut anywhere.
REST_OF_WORD = re.compile(r"\S{0,24}\s+")


@dataclass(frozen=True)
class Texts:
    """Token ids, padded on the right, and 1 where a token is real. Both are [sample, token]."""

    ids: Array
    keep: Array

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, samples: slice | Array) -> "Texts":
        return Texts(self.ids[samples], self.keep[samples])


def read_text(path: Path) -> str:
    """The text with its line breaks, and with single spaces between the words of a line."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise KestrelError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise KestrelError(f"{path} is not UTF-8 text (byte {error.start})") from None
    return "\n".join(" ".join(line.split()) for line in lines).strip()


def sample_texts(
    text: str, tokenizer: Any, tokens: int, padded: bool, samples: int, held_out: int
) -> tuple[Texts, Texts]:
    """Calibration and held-out samples: as many as asked for, or as the text allows."""
    passages = _cut(text, tokenizer, tokens, samples + held_out)
    fewest = min(FEWEST_PASSAGES, samples + held_out)
    if len(passages) < fewest:
        raise KestrelError(
            f"too little text: it gives {len(passages)} passages of {tokens} tokens, "
            f"and at least {fewest} are needed",
            hint=f"about {(samples + held_out) * tokens:,} tokens give all "
            f"{samples} calibration and {held_out} held-out samples",
        )
    # Calibration decides the refusal rate, so it has first call on a short text.
    samples = min(samples, len(passages) - min(held_out, max(1, len(passages) // 4)))
    held_out = len(passages) - samples
    if padded:
        specials = tokenizer.num_special_tokens_to_add()
        lengths = [calibration_lengths(samples, tokens, specials), np.linspace(tokens, 1, held_out)]
    else:
        lengths = [np.full(samples, tokens), np.full(held_out, tokens)]
    # Shuffled, so that both sets and any first few samples range over the text and the lengths.
    random = np.random.default_rng(0)
    shuffled = [passages[index] for index in random.permutation(len(passages))]
    return (
        _encode(shuffled[:samples], random.permutation(lengths[0]), tokenizer, tokens),
        _encode(shuffled[samples:], random.permutation(lengths[1]), tokenizer, tokens),
    )


def calibration_lengths(count: int, tokens: int, specials: int) -> Array:
    """Half spread evenly over 1..tokens, a few more at full length, and the rest mostly short.

    Short texts give the extreme denominators, and only full ones have a real last token.
    """
    even = np.linspace(1, tokens, max(2, count // 2))
    full = np.full(count // 16, tokens)
    # Up to `specials` tokens, all texts are the same, so more of those would add nothing.
    wordless = np.arange(2, min(specials, tokens) + 1)
    short = np.geomspace(min(specials + 1, tokens), tokens, count - len(even) - len(full))
    lengths: Array = np.concatenate([even, full, wordless, short])
    return lengths[:count].round()


def _cut(text: str, tokenizer: Any, tokens: int, wanted: int) -> list[str]:
    """Up to `wanted` passages of at least `tokens` tokens, spread over the whole text."""

    def word_boundary(position: int) -> int:
        rest = REST_OF_WORD.match(text, position)
        return rest.end() if rest and position > 0 else position

    passages: list[str] = []
    end = 0
    for index in range(wanted):
        start = max(end, word_boundary(index * len(text) // wanted))
        size, passage = tokens, ""
        while not passage or len(tokenizer.encode(passage, verbose=False)) < tokens:
            if end >= len(text):
                return passages
            end = word_boundary(start + size)
            passage = text[start:end].strip()
            size += size // 4 + 1
        passages.append(passage)
    return passages


def _encode(passages: list[str], lengths: Array, tokenizer: Any, tokens: int) -> Texts:
    lengths = lengths.round().astype(np.int64)
    # GPT-2 and Llama have no padding token; by custom their end-of-text token stands in.
    padding = tokenizer.pad_token_id
    if padding is None:
        padding = tokenizer.eos_token_id or 0
    ids = np.full((len(passages), tokens), padding, np.int64)
    for row, passage, length in zip(ids, passages, lengths.tolist(), strict=True):
        if length > tokenizer.num_special_tokens_to_add():
            row[:length] = tokenizer.encode(passage, truncation=True, max_length=length)
        else:
            row[:length] = tokenizer.encode("")[:length]
    return Texts(ids, (np.arange(tokens) < lengths[:, None]).astype(np.int64))

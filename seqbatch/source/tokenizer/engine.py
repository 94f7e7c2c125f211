"""Text to ids and back, by fastokens where it can, and by `tokenizers` for the rest.

`tokenizers` is what transformers runs, so it decides what is right. fastokens is used for a
tokenizer that it accepts and on which it agrees about some odd texts. A sample of every call's
texts is then given to both, and a difference stops the run.

Each call works on its caller's thread and releases the GIL, so `--workers` says how many cores are
busy.
"""

import json
import os
import threading
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from seqbatch.base.copying import take_runs
from seqbatch.base.extras import import_extra
from seqbatch.base.ragged import Array, offsets_of
from seqbatch.errors import DataError
from seqbatch.source.tokenizer.definition import Definition

_ODD_TEXTS = [
    "",
    " Hello,  WORLD'S it's\r\n\n\t1234567 ½² ",
    "nai\u0308ve ﬁn İß 東京\u3000한국어 مرحبا हिन्दी ไทย",
    "👩\u200d👩\u200d👧 \ufeff\u00a0\u2028\x00\x1c\x85\ufffd\U0010ffff",
]
_SAMPLED_TEXTS = 3
_SAMPLED_CHARACTERS = 800

_building = threading.Lock()


class Tokens(NamedTuple):
    """The ids of several texts, end to end."""

    ids: Array
    offsets: Array


class Placed(NamedTuple):
    """The ids of one text, and the bytes of its UTF-8 at which each token starts and stops."""

    ids: Array
    starts: Array
    stops: Array


def engine_for(definition: Definition) -> Engine:
    """Built once in a process, and shared by its threads."""
    with _building:
        return _built(definition.pipeline, definition.model, definition.splits_special_tokens)


class Engine:
    def __init__(self, pipeline: str, model: str, splits_special_tokens: bool) -> None:
        tokenizers = import_extra("tokenizers", "--tokenizer needs tokenizers", "text")
        self._pipeline = pipeline
        self._reference = tokenizers.Tokenizer.from_str(pipeline)
        self._reference.encode_special_tokens = splits_special_tokens
        if model == "Unigram":
            # Its JSON parser can miss a score's last bit, which would break ties another way.
            fields = json.loads(pipeline)["model"]
            scores = [tuple(entry) for entry in fields["vocab"]]
            unigram = tokenizers.models.Unigram(scores, fields["unk_id"], fields["byte_fallback"])
            self._reference.model = unigram
        self._may_be_fast = model == "BPE"
        self._preparing = threading.Lock()

    def encode(self, texts: list[str], *, add_special_tokens: bool) -> Tokens:
        with self._preparing:
            fast = self._fast
        if fast is None:
            return self._by_reference(texts, add_special_tokens)
        try:
            tokens = self._by_fastokens(fast, texts, add_special_tokens)
            sample = _sample(texts)
            differing = self._first_difference(fast, sample, add_special_tokens)
        except ValueError:  # It refuses some texts, such as one with a byte that has no token.
            if len(texts) <= 1:
                return self._by_reference(texts, add_special_tokens)
            middle = len(texts) // 2
            first = self.encode(texts[:middle], add_special_tokens=add_special_tokens)
            second = self.encode(texts[middle:], add_special_tokens=add_special_tokens)
            offsets = np.concatenate([first.offsets, second.offsets[1:] + len(first.ids)])
            return Tokens(np.concatenate([first.ids, second.ids]), offsets)
        if differing is not None:
            raise DataError(
                f"fastokens and tokenizers give different ids for {differing[:60]!r}.\n"
                "Uninstall fastokens, and seqbatch will use tokenizers alone."
            )
        return tokens

    def place(self, texts: list[str]) -> list[Placed]:
        """With no special tokens added.

        fastokens gives no places. But where a text's tokens spell it byte for byte, they follow
        from the tokens' sizes.
        """
        with self._preparing:
            spellings = self._spellings
        if spellings is None:
            return [self._placed_by_reference(text) for text in texts]
        utf8, token_starts, token_sizes = spellings
        ids, offsets = self.encode(texts, add_special_tokens=False)
        sizes = token_sizes[ids]
        spelt = take_runs(utf8, token_starts[ids], sizes).tobytes()
        byte_offsets = offsets_of(sizes)

        placed = []
        for number, text in enumerate(texts):
            start, stop = offsets[number : number + 2].tolist()
            bounds = byte_offsets[start : stop + 1]
            if spelt[bounds[0] : bounds[-1]] == text.encode():
                bounds = bounds - bounds[0]
                placed.append(Placed(ids[start:stop], bounds[:-1], bounds[1:]))
            else:
                placed.append(self._placed_by_reference(text))
        return placed

    def decode(self, ids: list[int]) -> str:
        return str(self._reference.decode(ids, skip_special_tokens=False))

    @cached_property
    def _fast(self) -> Any:
        """fastokens' tokenizer, or None."""
        if not self._may_be_fast:
            return None
        os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
        added = [token.content for token in self._reference.get_added_tokens_decoder().values()]
        odd_texts = [*_ODD_TEXTS, *(f"a {token} b{token}{token}\n" for token in added[:300])]
        with suppress(ImportError, ValueError):
            import fastokens

            fast = fastokens.Tokenizer.from_json_str(self._pipeline)
            differences = [self._first_difference(fast, odd_texts, add) for add in (False, True)]
            if differences == [None, None]:
                return fast
        return None

    def _by_fastokens(self, fast: Any, texts: list[str], add_special_tokens: bool) -> Tokens:
        splits = self._reference.encode_special_tokens
        ids, offsets = fast.encode_batch_flat(texts, add_special_tokens, splits)
        return Tokens(np.frombuffer(ids, "<i4"), np.frombuffer(offsets, "<i8"))

    def _by_reference(self, texts: list[str], add_special_tokens: bool) -> Tokens:
        rows = [np.empty(0, np.int32)]
        for text in texts:  # A batch of several would go to the library's own threads.
            try:
                (encoding,) = self._reference.encode_batch_fast(
                    [text], add_special_tokens=add_special_tokens
                )
            except Exception as error:  # It raises no narrower type.
                raise DataError(f"The tokenizer fails on {text[:60]!r}: {error}.") from None
            rows.append(np.array(encoding.ids, np.int32))
        lengths = np.array([len(row) for row in rows[1:]], np.int64)
        return Tokens(np.concatenate(rows), offsets_of(lengths))

    def _first_difference(
        self, fast: Any, texts: list[str], add_special_tokens: bool
    ) -> str | None:
        for text in texts:
            found = self._by_fastokens(fast, [text], add_special_tokens)
            if not np.array_equal(found.ids, self._by_reference([text], add_special_tokens).ids):
                return text
        return None

    def _placed_by_reference(self, text: str) -> Placed:
        (encoding,) = self._reference.encode_batch([text], add_special_tokens=False)
        utf8 = np.frombuffer(text.encode(), np.uint8)
        starts_character = (utf8 & 0xC0) != 0x80
        byte_of_character = np.append(np.flatnonzero(starts_character), len(utf8))
        places = byte_of_character[np.array(encoding.offsets, np.int64).reshape(-1, 2)]
        return Placed(np.array(encoding.ids, np.int32), places[:, 0], places[:, 1])

    @cached_property
    def _spellings(self) -> tuple[Array, Array, Array] | None:
        """Every token's bytes, end to end, with its start and size. Only for byte-level BPE."""
        if self._fast is None or type(self._reference.decoder).__name__ != "ByteLevel":
            return None
        vocab = self._reference.get_vocab()
        tokens = [""] * (max(vocab.values()) + 1)
        for token, number in vocab.items():
            tokens[number] = token
        for number, added in self._reference.get_added_tokens_decoder().items():
            tokens[number] = added.content.encode().decode("latin-1")
        sizes = np.array([len(token) for token in tokens], np.int64)
        letters = "".join(tokens).translate(_byte_of_letter())
        utf8 = np.frombuffer(letters.encode("latin-1", "replace"), np.uint8)
        return utf8, offsets_of(sizes)[:-1], sizes


_built = lru_cache(maxsize=2)(Engine)


def _sample(texts: list[str]) -> list[str]:
    """The start of a few texts, and of the first that is not ASCII."""
    chosen = texts[:: len(texts) // _SAMPLED_TEXTS + 1]
    chosen.append(next((text for text in texts if not text.isascii()), ""))
    return [text[:_SAMPLED_CHARACTERS] for text in chosen]


def _byte_of_letter() -> dict[int, int]:
    """Byte-level BPE writes a visible byte as itself, and the others as the letters from U+0100."""
    invisible = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return {0x100 + rank: byte for rank, byte in enumerate(invisible)}

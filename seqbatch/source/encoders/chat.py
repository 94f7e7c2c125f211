"""`--chat`: a list of messages becomes ids, and a mask that is true on the assistant's turns.

A token is in a turn if any of its bytes is.
"""

import json
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from seqbatch.base.ragged import Array, offsets_of
from seqbatch.base.text import printable
from seqbatch.errors import DataError
from seqbatch.source.encoders.encoder import Encoded, Encoder, reject_nulls, reject_row
from seqbatch.source.encoders.text import TOKENIZING_COPIES
from seqbatch.source.leaves import is_list
from seqbatch.source.nested import Nested, chat_bytes
from seqbatch.source.screen import Screen
from seqbatch.source.tokenizer.definition import Definition
from seqbatch.source.tokenizer.engine import Placed, engine_for
from seqbatch.source.tokenizer.template import (
    BadChatError,
    ChatTemplate,
    Message,
    Rendered,
    UnsureError,
)

_DECODED_COPIES = 6
"""A chat is held as messages, as text, and as ids with their places."""

_MESSAGE_BYTES = 200
"""What a message costs besides its words: its objects, and the template's text around it."""

_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")

_OUT_OF_RANGE = object()
"""Stands for a message with a date or time that Python cannot hold, such as the year 50,000."""


class Chat(Encoder):
    cost = 8
    grows = True
    holds_gil = True

    def __init__(self, name: str, tokenizer: Definition) -> None:
        self._name = name
        self._tokenizer = tokenizer
        ChatTemplate(tokenizer)  # One that cannot be used is refused before any row is read.

    def __getstate__(self) -> dict[str, object]:
        """A compiled template does not pickle."""
        return {key: value for key, value in vars(self).items() if key != "_template"}

    @cached_property
    def _template(self) -> ChatTemplate:
        return ChatTemplate(self._tokenizer)

    def decoded_bytes(self, stored: Nested, rows: Array) -> Array:
        sizes: Array = chat_bytes(stored) + _MESSAGE_BYTES * stored.lengths()
        return _DECODED_COPIES * sizes.take(rows)

    def row_bytes(self, values: int) -> int:
        return TOKENIZING_COPIES * values

    def encode(self, stored: Nested, screen: Screen) -> Encoded:
        stored = stored.deepened(1)
        reject_nulls(stored, self._name, screen)
        rendered = self._rendered(stored, screen)
        placed = engine_for(self._tokenizer).place([chat.text for chat in rendered.values()])

        lengths = np.zeros(len(stored.lengths()), np.int64)
        lengths[list(rendered)] = [len(tokens.ids) for tokens in placed]
        ids = np.concatenate([np.empty(0, np.int32), *(tokens.ids for tokens in placed)])
        masks = map(_in_turns, rendered.values(), placed, strict=True)
        mask = np.concatenate([np.empty(0, bool), *masks])
        return Encoded(ids, offsets_of(lengths), lengths, target_mask=mask)

    def _rendered(self, stored: Nested, screen: Screen) -> dict[int, Rendered]:
        """By row, for those that pass."""
        messages = _messages(stored.values)
        offsets = stored.levels[0].tolist()
        rendered = {}
        for row in screen.alive_rows().tolist():
            try:
                chat = [_completed(each) for each in messages[offsets[row] : offsets[row + 1]]]
                rendered[row] = self._template.render(chat)
            except BadChatError as error:
                reject_row(self._name, "chat", row, printable(str(error)), screen)
            except UnsureError as error:
                raise DataError(f"{screen.place(row, self._name)}: {error}") from None
        return rendered


def _in_turns(chat: Rendered, tokens: Placed) -> Array:
    mask = np.zeros(len(tokens.ids), bool)
    is_ascii = chat.text.isascii()
    for start, stop in chat.turns:
        if not is_ascii:
            start = len(chat.text[:start].encode())
            stop = len(chat.text[:stop].encode())
        if start < stop:
            first_token = tokens.stops.searchsorted(start, "right")
            mask[first_token : tokens.starts.searchsorted(stop)] = True
    return mask


def _completed(message: object) -> Message:
    """As transformers gives it to a template: reasoning has the two names that templates read."""
    if message is _OUT_OF_RANGE:
        raise BadChatError("a message holds a date or time that is out of range")
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise BadChatError("a message has no role")
    message = {key: value for key, value in message.items() if value is not None}
    if message.keys() == {"role"}:
        raise BadChatError("a message has no content")
    for field in _REASONING_FIELDS:
        if field in message:
            return {"thinking": message[field], **message, "reasoning_content": message[field]}
    return message


def _messages(array: pa.Array) -> list[Any]:
    try:
        return _python_values(array)
    except OverflowError:
        if len(array) == 1:
            return [_OUT_OF_RANGE]
        half = len(array) // 2
        return _messages(array[:half]) + _messages(array[half:])


def _python_values(array: pa.Array) -> list[Any]:
    """`array.to_pylist()`, with JSON parsed, and without the null fields of structs.

    Parquet gives each struct the fields of all the others. A template would print those as
    arguments of a tool call that never had them.
    """
    if isinstance(array.type, pa.JsonType):
        return [_parsed(text) for text in array.storage.to_pylist()]
    if isinstance(array.type, pa.MapType):
        return list(array.to_pylist(maps_as_pydicts="lossy"))
    if isinstance(array.type, pa.StructType):
        values: list[Any] = [{} for _ in range(len(array))]
        for field, column in zip(array.type, array.flatten(), strict=True):
            name = field.name
            for struct, value in zip(values, _python_values(column), strict=True):
                if value is not None:
                    struct[name] = value
    elif is_list(array.type):
        entries = _python_values(array.flatten())
        sizes = [size or 0 for size in array.value_lengths().to_pylist()]
        offsets = offsets_of(np.array(sizes, np.int64)).tolist()
        values = [entries[start:stop] for start, stop in pairwise(offsets)]
    else:
        return list(array.to_pylist())
    if array.null_count:
        is_valid = array.is_valid().to_pylist()
        return [value if valid else None for value, valid in zip(values, is_valid, strict=True)]
    return values


def _parsed(text: str | None) -> object:
    """Text that is not JSON stays text."""
    try:
        return None if text is None else json.loads(text)
    except ValueError, RecursionError:
        return text

"""One encoder a column turns the values that a file stores into the numbers that a pack holds.

    encoder      stored                     encoded
    Numbers      [[0.5, 1.5], [2.5, 3.5]]   the same: 2 elements, in frames of 2
    Symbols      ["the", "cat"]             [0, 7], by `--vocab`
    Characters   "cat"                      [3, 1, 20], by `--chars` and `--vocab`
    KeptString   "cat"                      its UTF-8, for `--keep`
    KeptStrings  ["a", "cat"]               bytes, for `--keep`; `KeptNumbers` is alike
    Tokenized    "the cat"                  [1169, 3797], by `--tokenizer`
    Chat         [{role, content}, ...]     ids, and which are the assistant's, by `--chat`
    Binary       a FLAC file's bytes        its samples, by `--decode`

To add a kind of column, subclass `Encoder` in a module of its own and choose it in `encoder_for`.
`source/columns.py` says which type and frame the pack then has for it.
"""

from seqbatch.base.extras import import_extra
from seqbatch.format.schema import Column, Schema
from seqbatch.options import Options
from seqbatch.source.encoders.binary import Binary
from seqbatch.source.encoders.characters import Characters
from seqbatch.source.encoders.encoder import Encoded, Encoder
from seqbatch.source.encoders.kept_list import KeptNumbers, KeptStrings
from seqbatch.source.encoders.kept_string import KeptString
from seqbatch.source.encoders.lists import Numbers, Symbols
from seqbatch.source.encoders.text import Tokenized
from seqbatch.source.encoders.vocabulary import Vocabulary
from seqbatch.source.tokenizer.definition import Definition
lazy from seqbatch.source.encoders.chat import Chat

__all__ = ["Encoded", "Encoder", "encoder_for"]


def encoder_for(
    column: Column,
    schema: Schema,
    options: Options,
    tokenizer: Definition | None,
    most_elements: int | None = None,
) -> Encoder:
    """An encoder may leave out what a row has beyond `most_elements`: nothing will use it."""
    name = column.name
    frame_size = options.frame_size.get(name)
    if tokenizer and name == options.chat:
        import_extra("jinja2", "--chat needs Jinja", "text")
        return Chat(name, tokenizer)
    if tokenizer and name in schema.tokenized:
        return Tokenized(name, tokenizer, append_eos=options.append_eos)
    if name in options.decode:
        return Binary(column, options, schema.sample_rates.get(name))
    if name in schema.kept_lists and not column.sequence:
        as_sequence = schema.as_read(name)
        if as_sequence.dtype == "str":
            return KeptStrings(name)
        encoder = encoder_for(as_sequence, schema, options, None)
        return KeptNumbers(as_sequence, encoder, may_round=name in options.dtype)
    if column.vocab:
        vocabulary = Vocabulary.of(column.vocab, options.unknown.get(name))
        if name in options.chars:
            return Characters(name, vocabulary, most_elements)
        return Symbols(column, frame_size, vocabulary)
    if column.dtype == "str":
        return KeptString(name)
    return Numbers(column, frame_size, allow_nan=options.allow_nan)

"""The formats of `--decode`. Each reads one value, and raises `ValueError` for one that it cannot.

A header is checked against the size of its value before anything is allocated for it.
"""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from math import prod
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np

from seqbatch.base.extras import import_extra
from seqbatch.base.limits import MAX_NESTING
from seqbatch.base.ragged import Array
from seqbatch.format.schema import NUMBER_TYPES

_AUDIO_FORMATS = ("WAV", "WAVEX", "RF64", "FLAC", "OGG")
_MOST_SAMPLES_A_BYTE = 1 << 13
"""FLAC stores a block of silence, at most 65,535 samples, in no fewer than 8 bytes."""

_STREAMINFO_STARTS = (b"\x00\x00\x00\x22", b"\x80\x00\x00\x22")

_LOUDEST = 2.0
"""Lossy codecs and resampling overshoot full scale a little. More than this is another scale."""

_CUT_WAV = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.M)
_UNKNOWN_WAV_BYTES = 0xFFFFFFFF
"""What a program that writes to a pipe puts for the size."""


class Header(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    """Elements, then the frame."""
    sample_rate: int | None = None

    @property
    def decoded_bytes(self) -> int:
        return prod(self.shape) * np.dtype(NUMBER_TYPES[self.dtype]).itemsize


class Codec(ABC):
    @abstractmethod
    def header(self, value: bytes) -> Header: ...

    @abstractmethod
    def decode(self, value: bytes) -> tuple[Header, Array]:
        """The items are flat, in C order."""


def codec_for(kind: str, dtype: str | None) -> Codec:
    """`kind` is what `--decode` names, and `dtype` what `--dtype` does."""
    if kind == "audio":
        return Audio("int16" if dtype == "int16" else "float32")
    return Npy() if kind == "npy" else Raw(kind)


class Raw(Codec):
    """Little-endian numbers, and nothing else."""

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype
        self._stored = np.dtype(NUMBER_TYPES[dtype])

    def header(self, value: bytes) -> Header:
        count, left_over = divmod(len(value), self._stored.itemsize)
        if left_over:
            raise ValueError(f"{len(value):,} bytes are not a whole number of {self._dtype}")
        return Header(self._dtype, (count,))

    def decode(self, value: bytes) -> tuple[Header, Array]:
        header = self.header(value)
        items: Array = np.frombuffer(value, self._stored)
        if self._dtype == "bfloat16":  # Its bits are the upper half of a float32's.
            items = (items.astype(np.uint32) << 16).view(np.float32)
        return header, items


class Npy(Codec):
    """What `np.save` writes, for arrays of numbers. Nothing is ever unpickled."""

    def header(self, value: bytes) -> Header:
        return self._layout(value).header

    def decode(self, value: bytes) -> tuple[Header, Array]:
        header, stored, is_fortran, start = self._layout(value)
        items = np.frombuffer(value, stored, offset=start)
        array = items.reshape(header.shape, order="F" if is_fortran else "C")
        return header, array.astype(header.dtype, copy=False).reshape(-1)

    def _layout(self, value: bytes) -> _NpyLayout:
        if not value.startswith(np.lib.format.MAGIC_PREFIX):
            raise ValueError("it is not what np.save writes")
        size_stop = 10 if value[6:7] == b"\x01" else 12
        start = size_stop + int.from_bytes(value[8:size_stop], "little")
        if start > min(len(value), 10_000):
            raise ValueError("its header is cut short, or too long")
        layout = _npy_layout(value[:start])
        if layout.header.decoded_bytes != len(value) - start:
            raise ValueError(
                f"its header promises {layout.header.decoded_bytes:,} bytes, "
                f"but {len(value) - start:,} follow"
            )
        return layout


class _NpyLayout(NamedTuple):
    header: Header
    stored: np.dtype
    is_fortran: bool
    start: int


@lru_cache(maxsize=4096)
def _npy_layout(preamble: bytes) -> _NpyLayout:
    """Parsing a header costs more than copying a row, and rows of one length share theirs."""
    npy = np.lib.format
    file = io.BytesIO(preamble)
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    try:
        shape, is_fortran, stored = read_header(file)
    except TypeError, SyntaxError, RecursionError, MemoryError, TokenError:
        raise ValueError("its header is damaged") from None
    if stored.name not in NUMBER_TYPES:
        raise ValueError(f"it holds {stored.name}, and not numbers")
    if not 1 <= len(shape) <= MAX_NESTING or shape[0] < 0 or min(shape[1:], default=1) < 1:
        raise ValueError(f"an array of shape {shape} is not a sequence")
    return _NpyLayout(Header(stored.name, shape), stored, is_fortran, len(preamble))


class Audio(Codec):
    """As float32 from -1 to 1, or as int16. Mono has no frame."""

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype
        _soundfile()

    def header(self, value: bytes) -> Header:
        if value[:4] == b"fLaC" and value[4:8] in _STREAMINFO_STARTS:
            return self._flac_header(value)
        with self._opened(value) as (_, header):
            return header

    def _flac_header(self, value: bytes) -> Header:
        """From its STREAMINFO (RFC 9639). Opening it would cost a tenth as much as decoding it."""
        fields = int.from_bytes(value[18:26], "big")
        sample_rate = fields >> 44
        channels = (fields >> 41) % 8 + 1
        return self._checked_header(fields % 2**36, channels, sample_rate, len(value))

    def _checked_header(self, frames: int, channels: int, rate: int, value_bytes: int) -> Header:
        if frames * channels > _MOST_SAMPLES_A_BYTE * value_bytes:
            raise ValueError(f"{value_bytes:,} bytes cannot hold the {frames:,} samples claimed")
        return Header(self._dtype, (frames, channels) if channels > 1 else (frames,), rate)

    def decode(self, value: bytes) -> tuple[Header, Array]:
        with self._opened(value) as (sound, header):
            if sound.subtype.startswith("PCM"):
                samples = sound.read(sound.frames, self._dtype)
            else:  # libsndfile would round floats to int16 unscaled, and so to silence.
                samples = self._from_floats(sound.read(sound.frames, "float32"))
        if len(samples) != header.shape[0]:
            raise ValueError(f"it ends after {len(samples):,} of its {header.shape[0]:,} samples")
        return header, samples.reshape(-1)

    def _from_floats(self, samples: Array) -> Array:
        peak = np.abs(samples).max(initial=0)
        if not peak <= _LOUDEST:
            raise ValueError(f"a sample reaches {peak}, where full scale is 1")
        if self._dtype == "int16":
            rounded: Array = np.rint(samples * 32768).clip(-32768, 32767)
            return rounded.astype(np.int16)
        return samples.clip(-1, 1)

    @contextmanager
    def _opened(self, value: bytes) -> Iterator[tuple[Any, Header]]:
        soundfile = _soundfile()
        try:
            with soundfile.SoundFile(io.BytesIO(value)) as sound:
                _check_file(sound)
                rate = sound.samplerate
                yield sound, self._checked_header(sound.frames, sound.channels, rate, len(value))
        except soundfile.LibsndfileError as error:
            raise ValueError(f"soundfile says {error.error_string!r}") from None


def _check_file(sound: Any) -> None:
    if sound.format not in _AUDIO_FORMATS:
        raise ValueError(f"it is {sound.format}, and not WAV, FLAC or Ogg")
    # libsndfile reads what there is of a WAV that was cut short, and says so only in its log.
    cut = _CUT_WAV.search(sound.extra_info) if sound.format.startswith("WAV") else None
    if cut and int(cut[2]) < int(cut[1]) < _UNKNOWN_WAV_BYTES:
        raise ValueError(f"its header promises {int(cut[1]):,} bytes, but {int(cut[2]):,} follow")


def _soundfile() -> Any:
    return import_extra("soundfile", "--decode COL=audio needs soundfile", "audio")

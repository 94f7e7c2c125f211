"""Text, chats and audio, against what users would otherwise run.

The text is decoded from real/peps_gpt2.parquet in SEQBATCH_TEST_DATA. The tokenizers are from the
Hugging Face Hub.
"""

import io
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.harness import HERE, OUT, RUNS, generated, pack, process, race, seqbatch, table
from seqbatch.execution.resources import usable_cores

GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT_BYTES = 50 * 10**6
CHATS = 20_000
CLIPS = 1500
RATE = 16_000

_SLOW_RUNS = min(RUNS, 3)
"""These baselines take many seconds."""


def text() -> None:
    source = generated("text", _write_text)

    def rows() -> Iterator[dict[str, object]]:
        for tokenizer in (GPT2, SMOL):
            flags = ["--input", "text", "--tokenizer", tokenizer, "--append-eos"]
            flags += ["--fill-to", 2048, "--too-long", "split", "--max-rows", 8]
            yield {"Tokenizer": tokenizer} | _against_datasets("text", source, tokenizer, flags)

    table("50 MB of text to filled lines, against datasets.map and TRL's pack_dataset", rows())


def chats() -> None:
    source = generated("chats", _write_chats)
    flags = ["--chat", "messages", "--tokenizer", SMOL, "--max-elements", 16_384]
    row = _against_datasets("chats", source, SMOL, flags)
    table(f"{CHATS:,} chats, against datasets.map a row at a time", [row])


def audio() -> None:
    source = generated("flac", _write_flac)

    def row(dtype: str) -> dict[str, object]:
        flags = ["--decode", "audio=audio", "--dtype", f"audio={dtype}"]
        flags += ["--max-elements", 200 * RATE]
        planned, packed, theirs = race(
            process(*seqbatch("plan", source, *flags)),
            pack(source, flags),
            process(*_baseline("audio", source, usable_cores(), dtype)),
            runs=_SLOW_RUNS,
        )
        return {
            "Type": dtype,
            "plan, s": planned.seconds,
            "pack, s": packed.seconds,
            "soundfile alone, s": theirs.seconds,
            "Times as long, plan": planned.seconds / theirs.seconds,
            "Times as long, pack": packed.seconds / theirs.seconds,
        }

    title = f"{CLIPS:,} FLAC clips in one row group, against decoding them and writing nothing"
    table(title, map(row, ["float32", "int16"]))


def _baseline(*arguments: object) -> list[object]:
    return [sys.executable, HERE / "baseline_encoding.py", *arguments]


def _against_datasets(
    kind: str, source: Path, tokenizer: str, flags: list[object]
) -> dict[str, object]:
    """A first run with a tokenizer also asks transformers about it, which later runs are spared."""
    from huggingface_hub.constants import HF_HOME

    command = seqbatch("pack", source, "--out", OUT / "pack", "--quiet", *flags)
    first_run = process("env", f"XDG_CACHE_HOME={OUT / 'cache'}", f"HF_HOME={HF_HOME}", *command)
    later_run = process(*command)
    theirs = process(*_baseline(kind, source, tokenizer, OUT))
    first, later, baseline = race(first_run, later_run, theirs, runs=_SLOW_RUNS)
    return {
        "First run, s": first.seconds,
        "Later runs, s": later.seconds,
        "datasets, s": baseline.seconds,
        "Times as fast, first": baseline.seconds / first.seconds,
        "Times as fast, later": baseline.seconds / later.seconds,
    }


@cache
def _documents() -> list[str]:
    from transformers import AutoTokenizer

    data = Path(os.environ.get("SEQBATCH_TEST_DATA", HERE.parents[2] / "shared" / "data"))
    ids = pq.read_table(data / "real" / "peps_gpt2.parquet")["input_ids"].to_pylist()
    return AutoTokenizer.from_pretrained(GPT2).backend_tokenizer.decode_batch(ids)


def _write_text(folder: Path) -> None:
    """The documents several times over, each time with their lines in another order."""
    generator = np.random.default_rng(0)
    texts: list[str] = []
    while sum(map(len, texts)) < TEXT_BYTES:
        for document in _documents():
            lines = document.splitlines(keepends=True)
            generator.shuffle(lines)
            texts.append("".join(lines))
    pq.write_table(pa.table({"text": texts}), folder / "text.parquet")


def _write_chats(folder: Path) -> None:
    """One to three exchanges each, of the documents' paragraphs."""
    generator = np.random.default_rng(0)
    paragraphs = [each[:1000] for text in _documents() for each in text.split("\n\n") if each]
    rows = []
    for exchanges in generator.integers(1, 4, CHATS):
        roles = ["user", "assistant"] * exchanges
        rows.append(
            [
                {"role": role, "content": paragraphs[generator.integers(len(paragraphs))]}
                for role in roles
            ]
        )
    pq.write_table(pa.table({"messages": rows}), folder / "chats.parquet")


def _write_flac(folder: Path) -> None:
    """Clips of 2 to 16 seconds: a tone in noise, which compresses about as well as speech."""
    import soundfile

    generator = np.random.default_rng(0)
    clips = []
    for samples in generator.integers(2 * RATE, 16 * RATE, CLIPS):
        tone = 0.2 * np.sin(np.arange(samples) * generator.uniform(0.02, 0.2))
        file = io.BytesIO()
        soundfile.write(file, tone + generator.normal(0, 0.002, samples), RATE, format="FLAC")
        clips.append({"bytes": file.getvalue(), "path": None})
    # A page ends only between batches, and the usual 1,024 clips would make it 150 MB.
    pq.write_table(pa.table({"audio": clips}), folder / "audio.parquet", write_batch_size=8)

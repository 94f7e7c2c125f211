"""The bound of `--memory` + 200 MB + 24 bytes a row, on the command as a whole."""

import json
import re
import subprocess
import sys

import numpy as np
import oracle
import pyarrow as pa
import pytest

import seqbatch

# A child's peak starts at its parent's, so a small process starts the command.
LAUNCHER = """
import os, sys
command = [sys.executable, "-m", "seqbatch", *sys.argv[1:]]
_, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_maxrss * 1024)
"""


@pytest.fixture
def pack_within(out):
    """Packs, holds the run to the bound, and gives its error message if it has one."""

    def pack_within(memory_mb, source, *flags, rows):
        arguments = ["pack", source, "--out", out, "--memory", f"{memory_mb}MB", "--quiet", *flags]
        command = [sys.executable, "-S", "-c", LAUNCHER, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        exit_code, peak_bytes = map(int, result.stdout.split())
        assert peak_bytes <= (memory_mb + 200) * 10**6 + 24 * rows
        assert bool(exit_code) == bool(result.stderr)
        return result.stderr

    return pack_within


def ids(lengths):
    return oracle.lists(lengths, np.arange(np.sum(lengths), dtype=np.int32) % 50_000)


@pytest.mark.parametrize("rule", [[], ["--max-elements", 100_000]])
def test_posts_followed_by_books(rule, pack_within, write, out):
    lengths = np.r_[np.full(500_000, 20), np.full(600, 100_000)]
    source = write({"x": ids(lengths)}, use_dictionary=False, compression="none")
    assert not pack_within(100, source, *rule, rows=len(lengths))
    assert seqbatch.open(out).num_rows == len(lengths)


def test_pieces_that_each_keep_a_whole_book(pack_within, write, out):
    books = [letter * 1_000_000 for letter in "abcd"]
    source = write({"x": ids([100_000] * 4), "text": books})
    flags = ["--input=x", "--keep=text", "--too-long=split", "--max-length=1000"]
    assert not pack_within(100, source, *flags, rows=400)
    batch = seqbatch.open(out)[0]
    assert batch["text"] == [books[row] for row in batch["row"]]


def test_hundreds_of_kept_columns(pack_within, write, out):
    values = np.random.default_rng(0).random(200_000)
    kept = {f"f{number}": values for number in range(200)}
    source = write({"x": ids([5] * len(values)), **kept}, compression="none", use_dictionary=False)
    assert not pack_within(100, source, *(f"--keep={name}" for name in kept), rows=len(values))
    batch = seqbatch.open(out)[0]
    assert np.array_equal(batch["f199"], values[batch["row"]])


def test_files_in_pages_of_tens_of_megabytes(pack_within, write, out):
    """pyarrow ends a page only after 1,024 values. There is no room for every worker's pages."""
    rows = np.random.default_rng(0).integers(0, 256, (2 * 1100, 60_000), np.uint8)
    source = write({"x": [row.tobytes() for row in rows]}, row_group_size=1100)
    assert not pack_within(100, source, "--decode", "x=uint8", "--workers", 2, rows=len(rows))
    batch = seqbatch.open(out)[0]
    assert np.array_equal(batch["x"], rows[batch["row"]])


def test_a_huge_vocabulary_is_refused_with_the_memory_that_is_enough(pack_within, write, tmp_path):
    words = [f"word{number}" for number in range(2_000_000)]
    (tmp_path / "words.json").write_text(json.dumps(words))
    source = write({"x": oracle.lists([20] * 5000, pa.array(words[::20]))})
    flags = ["--vocab", f"x={tmp_path / 'words.json'}"]
    (enough_mb,) = re.findall(r"--memory (\d+)MB or more", pack_within(100, source, *flags, rows=0))
    assert not pack_within(int(enough_mb), source, *flags, rows=5000)

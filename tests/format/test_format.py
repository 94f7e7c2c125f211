"""The bytes of a pack, and a reader that trusts none of them."""

import json
import random
import shutil
import subprocess
import zipfile
import zlib
from pathlib import Path

import numpy as np
import oracle
import pytest

import seqbatch
from seqbatch import PackError
from seqbatch.format.manifest import decode, digest
from seqbatch.format.places import Places
from seqbatch.format.shard import ShardLayout
from seqbatch.reader.stream import StreamedPack
from seqbatch.report.profile import Profile
from seqbatch.report.terminal import profile_text

PINNED = Path(__file__).parents[1] / "packs" / "version-1"
COLUMNS = {
    "x": [
        [[1.5, 2.0]],
        [[3.0, 4.0], [5.0, 6.0], [7.0, 8.0]],
        [],
        [[9.0, 10.0], [11.0, 12.0]],
        [[13.0, 14.0]],
    ],
    "y": [[0], [1, -100, 2], [], [2, 2], [1]],
    "id": ["a", "bé", "c", "", "e"],
}
OPTIONS = {
    "target": "y",
    "num_classes": 3,
    "keep": "id",
    "max_elements": 4,
    "bad_rows": "drop",
    "shard_size": 5000,
}
EPOCHS = [[1, 0, 2], [2, 0, 1], [2, 0, 1]]


def test_the_pinned_pack_opens_whole():
    pack = seqbatch.open(PINNED)
    assert seqbatch.verify(PINNED)["shards"] == 2
    for name, values in COLUMNS.items():
        assert oracle.rows_of(pack, name) == {
            row: value for row, value in enumerate(values) if row != 2
        }
    assert [[batch.index for batch in pack.epoch(epoch)] for epoch in range(3)] == EPOCHS


def test_the_same_data_gives_the_pinned_bytes(make):
    pack = make(COLUMNS, **OPTIONS)
    assert oracle.shard_bytes(pack.folder) == oracle.shard_bytes(PINNED)
    assert pack.manifest.keys() == seqbatch.open(PINNED).manifest.keys()


def test_other_tools_accept_a_shard():
    for shard in PINNED.glob("*.npz"):
        with zipfile.ZipFile(shard) as archive, np.load(shard, allow_pickle=False) as arrays:
            assert archive.testzip() is None and {
                info.compress_type for info in archive.infolist()
            } == {0}
            assert arrays["table"].shape[1:] == (8, 3) and all(arrays[name].size for name in arrays)
        if shutil.which("unzip"):
            subprocess.run(["unzip", "-tq", shard], check=True)


def test_a_shard_past_4_gib_has_sound_headers(tmp_path):
    """Its first array is a hole in the file, so this writes next to nothing."""
    schema = seqbatch.open(PINNED).schema
    layout = ShardLayout(schema, 1, [2**29 + 8, *[64] * 7])
    crcs = [
        zlib.crc32(member.npy_header + bytes(min(member.data_bytes, 1000)))
        for member in layout.members
    ]
    with (tmp_path / "big.npz").open("wb") as file:
        for offset, contents in layout.framing(crcs):
            file.seek(offset)
            file.write(contents)
    with np.load(tmp_path / "big.npz") as arrays:
        assert arrays.zip.getinfo("0-x.npy").file_size == 128 + 2**32 + 64
        assert arrays["6-row"].tolist() == [0] * 64


@pytest.fixture
def copied(tmp_path):
    return shutil.copytree(PINNED, tmp_path / "copy")


def rewrite(folder, change):
    """Changes the manifest as a faulty writer would: with a right checksum."""
    document = json.loads((folder / "manifest.json").read_text())
    del document["checksum"]
    change(document)
    (folder / "manifest.json").write_text(json.dumps(document | {"checksum": digest(document)}))


def rewrite_member(folder, number, change):
    """Changes one member of the first shard as a faulty writer would: with right checksums."""
    manifest = decode((folder / "manifest.json").read_bytes(), "")
    record = manifest.shards[0]
    layout, contents = (
        ShardLayout(manifest.schema, record.batches, record.items),
        np.fromfile(folder / record.name, "u1"),
    )
    member = layout.members[number]
    values = contents[member.data_offset :][: member.data_bytes].view(member.dtype)
    change(values)
    record.crc32[number] = zlib.crc32(member.npy_header + values.tobytes())
    for offset, framing in layout.framing(record.crc32):
        contents[offset : offset + len(framing)] = np.frombuffer(framing, "u1")
    contents.tofile(folder / record.name)
    rewrite(folder, lambda document: document["shards"][0].update(crc32=record.crc32))


def read_whole(folder):
    return [
        {key: np.asarray(values).tolist() for key, values in batch.items()}
        for batch in seqbatch.open(folder)
    ]


def swap(first, second):
    one, two = first.read_bytes(), second.read_bytes()
    first.write_bytes(two)
    second.write_bytes(one)


DAMAGE = {
    "bytes, where the manifest expects": lambda _, shards: shards[0].write_bytes(
        shards[0].read_bytes()[:-1]
    ),
    "is missing": lambda _, shards: shards[1].unlink(),
    "00000.npz: it": lambda _, shards: swap(*shards),
    "not a valid seqbatch manifest": lambda folder, _: (folder / "manifest.json").write_text(
        '{"format": "seq'
    ),
    "Stack overflow": lambda folder, _: (folder / "manifest.json").write_text("[" * 100_000),
    r"shards\[0\].name cannot be": lambda f, s: rewrite(
        f, lambda d: d["shards"][0].update(name=f"../copy/{s[0].name}")
    ),
    "version 3 is newer.*Upgrade": lambda folder, _: rewrite(
        folder, lambda document: document.update(version=3)
    ),
    "offset out of range": lambda folder, _: rewrite_member(
        folder, 0, lambda table: table.put(0, 10**6)
    ),
    "has an offset out": lambda folder, _: rewrite_member(
        folder, 0, lambda table: table.put(0, -8)
    ),
    "edited or damaged": lambda f, _: (f / "manifest.json").write_text(
        (f / "manifest.json").read_text().replace("batch-major", "time-major")
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
@pytest.mark.parametrize("read", [read_whole, seqbatch.verify])
def test_damage_gives_a_clear_error(message, read, copied):
    DAMAGE[message](copied, sorted(copied.glob("*.npz")))
    with pytest.raises(PackError, match=message):
        read(copied)


def test_a_pad_value_that_its_type_cannot_hold_is_a_clear_error(copied):
    rewrite(copied, lambda document: document["columns"][1].update(pad_value=1.5))
    with pytest.raises(PackError, match="pad value for 'y' does not fit int64"):
        seqbatch.verify(copied)


def uses(folder):
    """What each way of reading gives; None where it refuses the pack."""
    for use in (
        read_whole,
        seqbatch.verify,
        lambda each: profile_text(Profile.of_pack(StreamedPack(each))),
    ):
        try:
            yield use(folder)
        except PackError:
            yield None


def nodes(value):
    for key in (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield value, key
        yield from nodes(value[key])


ODD = [
    None,
    True,
    -1,
    0,
    1,
    2,
    2**31,
    2**63,
    10**400,
    1.5,
    "",
    "x",
    "str",
    "int8",
    "../x",
    [],
    [0],
    [[]],
    {},
    {"a": 1},
]


def test_fuzzed_bytes_are_noticed(copied, fuzz_rounds):
    rng, expected = random.Random(0), read_whole(copied)
    for _ in range(fuzz_rounds):
        path = rng.choice(sorted(copied.iterdir()))
        whole = path.read_bytes()
        place = rng.randrange(len(whole))
        changed = bytes([whole[place] ^ 1 << rng.randrange(8)])
        path.write_bytes(
            whole[:place] + rng.choice([b"", changed + whole[place + 1 :], changed + whole[place:]])
        )
        read, verified, _ = uses(copied)
        assert not verified or (path.name == "manifest.json" and read == expected)
        assert (
            read in (None, expected) or path.suffix == ".npz"
        )  # Mapped values are not checksummed.
        path.write_bytes(whole)


def test_fuzzed_manifests_and_tables_give_only_clear_errors(copied, fuzz_rounds):
    def change_manifest(document):
        parent, key = rng.choice(list(nodes(document)))
        parent[key] = rng.choice(ODD)
        if rng.random() < 0.2:
            del parent[key]

    def change_member(values):
        values.put(
            rng.randrange(min(len(values), 48)),
            np.array(rng.choice([-2, -1, 0, 1, 3, 200, 2**31, 2**62])).astype(values.dtype),
        )

    rng, refused = random.Random(1), 0
    for _ in range(fuzz_rounds):
        if rng.random() < 0.5:
            rewrite(copied, change_manifest)
        else:
            rewrite_member(copied, rng.choice([0, rng.randrange(9)]), change_member)
        refused += None in list(uses(copied))
        shutil.copytree(PINNED, copied, dirs_exist_ok=True)
    assert refused > fuzz_rounds / 3


def test_a_later_figure_may_be_absent_but_not_wrong(copied):
    assert "shifted_targets" not in seqbatch.verify(copied)
    rewrite(copied, lambda document: document["figures"].update(shifted_targets=-1))
    with pytest.raises(PackError, match=r"figures\.shifted_targets cannot be -1"):
        seqbatch.open(copied)


def test_a_row_is_found_in_its_file_past_empty_ones():
    places = Places([0, 3, 0, 0, 2])
    assert [places.of_row(row) for row in range(5)] == [(1, 0), (1, 1), (1, 2), (4, 0), (4, 1)]

import json
import shlex

import oracle
import pyarrow as pa
import pytest

from seqbatch import DataError, UsageError

WORDS = {"w": [["b", "a", "語"], ["a", "c", "b", "a"], ["z"]], "split": ["train", "train", "test"]}


def test_symbols_come_by_frequency_and_then_by_code_point(write, cli, tmp_path):
    def vocab(*arguments):
        return json.loads(cli("vocab", source, "--column", "w", *arguments).stdout)

    source = write(WORDS, row_group_size=1)
    assert vocab() == ["a", "b", "c", "z", "語"]
    assert vocab("--reserve", "<pad>", "--reserve", "b", "--min-count", 2) == ["<pad>", "b", "a"]
    assert vocab("--where", "split=test") == ["z"]
    (tmp_path / "old.json").write_text('["z", "gone"]')
    assert vocab("--extend", "old.json", "--reserve", "<unk>") == [
        "z",
        "gone",
        "<unk>",
        "a",
        "b",
        "c",
        "語",
    ]


def test_characters(write, cli, make, tmp_path):
    source = write({"text": ["aé😀", None, "aa\x9b"]})
    printed = cli("vocab", source, "--column", "text", "--chars").stdout
    assert json.loads(printed) == ["a", "\x9b", "é", "😀"] and "\x9b" not in printed
    (tmp_path / "v.json").write_text(printed)
    pack = make(source, chars="text", vocab={"text": tmp_path / "v.json"}, bad_rows="drop")
    assert oracle.rows_of(pack, "text") == {0: [0, 2, 3], 2: [0, 0, 1]}
    with pytest.raises(DataError, match="row 1, column 'text': '🙂' is not in the vocabulary"):
        make({"text": ["a", "é🙂"]}, chars="text", vocab={"text": tmp_path / "v.json"})


@pytest.mark.parametrize(
    "type",
    [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())],
)
def test_unlisted_symbols(type, make, write, tmp_path):
    (tmp_path / "v.json").write_text('["<unk>", "a", "b", "c", "語"]')
    source, vocab = (
        write({"w": pa.array(WORDS["w"], pa.list_(type))}, row_group_size=2),
        {"w": tmp_path / "v.json"},
    )
    with pytest.raises(DataError, match="row 2, column 'w': 'z' is not in the vocabulary"):
        make(source, vocab=vocab)
    assert make(source, vocab=vocab, bad_rows="drop").manifest["figures"]["dropped"] == {
        "unknown-symbol": 1
    }
    pack = make(source, vocab=vocab, unknown="w=<unk>")
    assert oracle.column_of(pack, "w") == [[2, 1, 4], [1, 3, 2, 1], [0]]
    assert pack[0]["w"].dtype == "int32" and pack.manifest["columns"][0]["vocab"][4] == "語"
    with pytest.raises(UsageError, match="Did you mean '<unk>'"):
        make(source, vocab=vocab, unknown="w=<UNK>")


def test_a_string_label_a_row(make, tmp_path):
    (tmp_path / "v.json").write_text('["test", "train", "unseen"]')
    pack = make(
        {"x": [[1], [2], [3]], "y": WORDS["split"]}, target="y", vocab={"y": tmp_path / "v.json"}
    )
    assert oracle.column_of(pack, "y") == [1, 1, 0] and pack.manifest["num_classes"] == 3


def test_the_commands_in_the_error_work(write, cli, tmp_path):
    source = write({"my words": WORDS["w"]}, "a file.parquet")
    _, first, second = cli("pack", source, "--out", "o", code=2).stderr.splitlines()
    *vocab, _, file = shlex.split(first)[1:]
    (tmp_path / file).write_text(cli(*vocab).stdout)
    assert json.loads(cli(*shlex.split(second)[1:-1], "--out", "o", "--json").stdout)["rows"] == 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_vocabulary_saved_on_windows(encoding, make, tmp_path):
    (tmp_path / "v.json").write_bytes('[\r\n"語",\r\n"a"]\r\n'.encode(encoding))
    assert oracle.column_of(make({"w": [["a", "語"]]}, vocab={"w": tmp_path / "v.json"}), "w") == [
        [1, 0]
    ]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('["a", "a"]', "lists 'a' more than once"),
        ('{"a": 0}', "not a list"),
        ('["a", 1]', "entry 1 is 1"),
        ("a\nb", "line 1"),
        ("", "it is empty"),
        ('["\\ud800"]', "surrogates"),
        ("[" * 100_000, "Stack overflow"),
    ],
)
def test_a_vocabulary_that_is_not_a_list_of_distinct_strings(text, problem, make, tmp_path):
    (tmp_path / "v.json").write_text(text)
    with pytest.raises(DataError, match=f"v.json: .*{problem}"):
        make({"w": [["a"]]}, vocab={"w": tmp_path / "v.json"})


def test_an_unlisted_symbol_with_two_spellings_is_spelt_out(make, tmp_path):
    (tmp_path / "v.json").write_text(json.dumps(["e\u0301"]))
    with pytest.raises(DataError, match=r"It is spelt '\\xe9'"):
        make({"x": [["\xe9"]]}, vocab={"x": tmp_path / "v.json"})

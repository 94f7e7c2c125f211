"""`--tokenizer` and `--chat`, against transformers."""

import io
import json
import os
import random
import shutil
import subprocess
import sys

import numpy as np
import oracle
import pyarrow as pa
import pytest
import soundfile
import tiny_tokenizers
from tiny_tokenizers import CHATML, ODD_TEXTS, chatml_labels
from transformers import AutoTokenizer

import seqbatch
from seqbatch import DataError, PackError, SeqbatchError, UsageError
from seqbatch.execution import local
from seqbatch.source.tokenizer import engine
from seqbatch.source.tokenizer.definition import Definition
from seqbatch.source.tokenizer.files import TokenizerFiles
from seqbatch.source.tokenizer.template import ChatTemplate

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def chat(*words):
    """From "u Hi" and "a Hello": each starts with its role's initial."""
    roles = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}
    return [{"role": roles[each[0]], "content": each[2:]} for each in words]


CHATS = [
    chat("u Hi", "a Hello"),
    chat("s Be brief.", "u Say yes", "a yes", "u yes", "a yes", "u assistant\nyes"),
    chat("u 東京 🙂?", "a naïve 🙂", "t 3", "a "),
    chat("a Welcome!", "u a\x04b", "a c\x04d"),
]


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    """Hugging Face's cache stays where it is."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", f"{home}/huggingface"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_tokenizers.save(tmp_path_factory.mktemp("tiny"))


def real(name):
    try:
        return AutoTokenizer.from_pretrained(name, local_files_only=True)
    except OSError, ValueError:
        if not os.environ.get("SEQBATCH_REQUIRE_DATA"):
            pytest.skip(f"{name} is not in Hugging Face's cache; SEQBATCH_REQUIRE_DATA fetches it")
    return AutoTokenizer.from_pretrained(name)


def rows_of(pack, column):
    rows = dict(pair for batch in pack for pair in batch.unpad(batch[column], column))
    return [rows[row].tolist() for row in sorted(rows)]


def odd_texts():
    generator = random.Random(0)
    letters = "".join(ODD_TEXTS[:5])
    return ODD_TEXTS + ["x" + "".join(generator.choices(letters, k=30)) for _ in range(300)]


@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", SMOL, "google-bert/bert-base-uncased", "google-t5/t5-small"]
)
def test_ids_are_those_of_transformers(name, make):
    texts = odd_texts()
    expected = real(name)(texts)["input_ids"]
    assert rows_of(make({"t": texts}, input="t", tokenizer=name), "t") == expected


def test_settings_count_and_nothing_is_truncated_or_padded(make, tmp_path):
    folder = tiny_tokenizers.save(tmp_path / "prefixed", template=None)
    texts = odd_texts()
    pack = make({"t": texts}, input="t", tokenizer=folder / "tokenizer.json")
    assert rows_of(pack, "t") == AutoTokenizer.from_pretrained(folder)(texts)["input_ids"]

    alone = shutil.copy(folder / "tokenizer.json", tmp_path / "alone.json")
    plain = rows_of(make({"t": texts}, input="t", tokenizer=alone), "t")
    assert plain[0] != rows_of(pack, "t")[0] and len(plain[5]) > 1000
    with pytest.raises(UsageError, match="needs an end token"):
        make({"t": texts}, input="t", tokenizer=alone, append_eos=True)


def test_the_end_token_comes_once_and_a_target_has_no_classes(tiny, make):
    columns = {"x": ["cat", "cat<|end|>", ""], "y": ["sat", "a", "the"]}
    pack = make(columns, input="x", target="y", unaligned=True, tokenizer=tiny, append_eos=True)
    cat = AutoTokenizer.from_pretrained(tiny)("cat")["input_ids"]
    assert rows_of(pack, "x") == [[*cat, 2], [*cat, 2], [2]]
    assert [row[-1] for row in rows_of(pack, "y")] == [2, 2, 2]
    assert pack.manifest["num_classes"] is None
    assert pack.manifest["tokenizer"]["columns"] == ["x", "y"]


def test_a_tokenizer_counts_by_its_contents(tiny, write, out, tmp_path):
    source = write({"t": ["the cat"]})
    folder = shutil.copytree(tiny, tmp_path / "copy")
    seqbatch.pack(source, out, input="t", tokenizer=folder)
    assert seqbatch.pack(source, out, input="t", tokenizer=tiny)["up_to_date"]
    (folder / "chat_template.jinja").write_text("another")
    with pytest.raises(SeqbatchError, match="the tokenizer changed"):
        seqbatch.pack(source, out, input="t", tokenizer=folder)
    with pytest.raises(PackError, match="has changed since"):
        seqbatch.verify(out, source=True)


def test_packs_are_joined_if_their_tokenizers_files_are_the_same(tiny, make, tmp_path):
    def packed(text, tokenizer):
        return make({"t": [text]}, input="t", tokenizer=tokenizer).folder

    copy = shutil.copytree(tiny, tmp_path / "copy")
    other = tiny_tokenizers.save(tmp_path / "other", template="{{ messages }}")
    assert len(seqbatch.open([packed("a", tiny), packed("b", copy)])) == 2
    with pytest.raises(
        UsageError, match=r"the tokenizer: '.*tiny.*' \(\w{8}\) .* against '.*other'"
    ):
        seqbatch.open([packed("a", tiny), packed("b", other)])


def test_a_tokenizer_must_fit_in_memory(tiny, make, monkeypatch):
    monkeypatch.setattr(Definition, "held_bytes", 400 * 10**6)
    with pytest.raises(DataError, match="--memory 290MB"):
        make({"t": ["a"]}, input="t", tokenizer=tiny, memory="100MB")


def test_a_models_own_code_is_not_run(tiny, make, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "own")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    settings = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    with pytest.raises(DataError, match="never runs"):
        make({"t": ["a"]}, input="t", tokenizer=folder)
    assert not (tmp_path / "ran").exists()


def test_a_difference_between_the_libraries_stops_the_run(tiny, make, monkeypatch):
    make({"t": ["a"]}, input="t", tokenizer=tiny)
    honest = engine.Engine._by_fastokens

    def wrong(self, *arguments):
        tokens = honest(self, *arguments)
        return tokens._replace(ids=tokens.ids + 1)

    monkeypatch.setattr(engine.Engine, "_by_fastokens", wrong)
    with pytest.raises(DataError, match="different ids for 'the cat'"):
        make({"t": ["the cat"]}, input="t", tokenizer=tiny)


def test_chats_of_a_real_template(make):
    tokenizer = real(SMOL)
    pack = make({"m": CHATS}, chat="m", tokenizer=SMOL)
    found = list(zip(rows_of(pack, "m"), rows_of(pack, "labels"), strict=True))
    assert found == [chatml_labels(tokenizer, each, "<|im_start|>", "<|im_end|>") for each in CHATS]


def test_chats_with_tool_calls_and_bad_rows(tiny, make):
    calls = [{"name": "add", "arguments": {"a": 1}}, {"name": "say", "arguments": {"text": "<é>"}}]
    good = [*CHATS, [*chat("u Go"), {"role": "assistant", "tool_calls": calls}]]
    bad = [chat("u Anyone?"), [], None, [{"content": "x"}], [*chat("u a"), {"role": "assistant"}]]
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    expected = [chatml_labels(tokenizer, each, "<|start|>", "<|end|>") for each in good]
    pack = make({"m": good + bad}, chat="m", tokenizer=tiny, bad_rows="drop", fill_to=512)
    assert list(zip(rows_of(pack, "m"), rows_of(pack, "labels"), strict=True)) == expected
    assert pack.manifest["figures"]["dropped"] == {"null": 1, "chat": 4}
    with pytest.raises(DataError, match="row 5, column 'm': the chat has no assistant turn"):
        make({"m": good + bad}, chat="m", tokenizer=tiny)

    texts = pa.array([json.dumps(message) for message in good[-1]], pa.json_())
    as_json = pa.ListArray.from_arrays([0, 2], texts)
    assert rows_of(make({"m": as_json}, chat="m", tokenizer=tiny), "labels") == [expected[-1][1]]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"content": "half an emoji \ud83d"}, "half of a surrogate pair"),
        ({"content": [{"type": "text", "text": "Hello"}]}, "as a Python list"),
        ({"content": None, "id": "7"}, "has no content"),
        ({"content": None, "tool_calls": []}, "has no content"),
    ],
)
def test_an_answer_that_is_not_text_is_a_bad_row(answer, message, tiny, make):
    messages = [*CHATS[0], *chat("u Hi"), {"role": "assistant", **answer}]
    texts = pa.array([json.dumps(each) for each in messages], pa.json_())
    columns = {"m": pa.ListArray.from_arrays([0, 2, 4], texts)}
    with pytest.raises(DataError, match=f"row 1, column 'm': .*{message}"):
        make(columns, chat="m", tokenizer=tiny)
    pack = make(columns, chat="m", tokenizer=tiny, bad_rows="drop")
    assert pack.manifest["figures"]["dropped"] == {"chat": 1}


@pytest.mark.parametrize(
    ("kind", "far"), [(pa.timestamp("ms"), 2**60), (pa.date32(), 2**30), (pa.duration("ms"), 2**62)]
)
def test_a_time_out_of_range_is_a_bad_row(kind, far, tiny, make):
    chats = [[{**each, "at": at} for each in chat("u Hi", "a yes")] for at in (0, far, 1)]
    message = pa.struct({"role": pa.string(), "content": pa.string(), "at": kind})
    columns = {"m": pa.array(chats, pa.list_(message))}
    with pytest.raises(DataError, match=r"row 1, column 'm': .*out of range"):
        make(columns, chat="m", tokenizer=tiny)
    pack = make(columns, chat="m", tokenizer=tiny, bad_rows="drop")
    assert sorted(row for batch in pack for row in batch["row"]) == [0, 2]


def turns_by(template, tiny):
    definition = Definition.of(TokenizerFiles.find(str(tiny)))._replace(chat_template=template)
    messages = chat("u yes", "a yes", "u no", "a no")
    text, turns = ChatTemplate(definition).render(messages)
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    assert text == tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False)
    return [text[start:stop] for start, stop in turns]


def template_with(assistant, prompt="A:"):
    return (
        "{% for m in messages %}{% if m.role == 'user' %}U:{{ m.content }}\n{% else %}"
        + assistant
        + "{% endif %}{% endfor %}{% if add_generation_prompt %}"
        + prompt
        + "{% endif %}"
    )


@pytest.mark.parametrize(
    "template",
    [
        CHATML,
        template_with("A:{% generation %}{{ m.content }}<|end|>{% endgeneration %} "),
        template_with("A:{% generation %}{{ m.content }}{% endgeneration %}<|end|> "),
        template_with("A:{{ m.content }}{{ eos_token }}<|start|>"),
        template_with("{{ m.content }}<|end|>", prompt=""),
    ],
)
def test_a_turn_is_its_words_and_its_end_token(template, tiny):
    assert turns_by(template, tiny) == ["yes<|end|>", "no<|end|>"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (template_with("A:{{ 'so ' if loop.last }}{{ m.content }}<|end|>"), "does not render as"),
        (template_with("A:{{ m.content }}<|end|>", prompt=""), "no generation prompt"),
        (template_with("A:{{ m.content }}<|end|>", prompt="A:<think>"), "Cannot be sure"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_a_doubtful_template_is_refused(template, message, tiny):
    with pytest.raises(DataError, match=message):
        turns_by(template, tiny)


def test_an_earlier_turn_keeps_an_end_token_that_is_not_the_last_turns(tiny):
    """As in gpt-oss. But the start of the next header does not stand in for one."""
    template = (
        "{% for m in messages %}<|start|>{{ m.role }}:{{ m.content }}"
        "{{ eos_token if loop.last and m.role == 'assistant' else '<|endoftext|>' }}"
        "{% endfor %}{% if add_generation_prompt %}<|start|>assistant:{% endif %}"
    )
    assert turns_by(template, tiny) == ["yes<|endoftext|>", "no<|end|>"]
    assert turns_by(template.replace("<|endoftext|>", ""), tiny) == ["yes", "no<|end|>"]


@pytest.mark.parametrize(
    ("assistant", "turn"),
    [
        (
            "{% generation %}{{ m.content }}!<|start|>{% endgeneration %}<|end|>",
            "no!<|start|><|end|>",
        ),
        (
            "{% generation %}{% endgeneration %}<|start|>A:"
            "{% generation %}{{ m.content }}<|end|>{% endgeneration %}",
            "no<|end|>",
        ),
    ],
)
def test_not_every_special_token_at_a_mark_is_an_end_token(assistant, turn, tiny):
    assert "".join(turns_by(template_with(assistant), tiny)) == turn.replace("no", "yes") + turn


def test_content_that_is_not_a_string_is_kept_only_if_the_template_reads_it(tiny, make):
    as_bytes = [each | {"content": each["content"].encode()} for each in CHATS[0]]
    with pytest.raises(DataError, match="as a Python bytes"):
        make({"m": [as_bytes]}, chat="m", tokenizer=tiny)

    words = "{{ m.content if m.content is string else m.content[0].text if m.content else m.note }}"
    definition = Definition.of(TokenizerFiles.find(str(tiny)))
    template = ChatTemplate(definition._replace(chat_template=template_with(f"A:{words}<|end|>")))
    for answer in ({"content": [{"text": "yes"}]}, {"note": "yes"}):
        text, [(start, stop)] = template.render([*chat("u Hi"), {"role": "assistant", **answer}])
        assert text[start:stop] == "yes<|end|>"


def test_one_row_group_is_shared_by_processes(tiny, make, write, monkeypatch):
    chats = [chat(f"u {row} " + "the cat " * 40, f"a {row}") for row in range(1500)]
    source = write({"m": chats}, use_dictionary=False)
    expected = make(source, chat="m", tokenizer=tiny, workers=1)
    monkeypatch.setattr(local, "LEAST_PROCESS_JOB_BYTES", 0)
    monkeypatch.setattr(local, "WORK_BYTES_A_PROCESS", 1)
    tasks = []
    run = local.Processes._run
    monkeypatch.setattr(
        local.Processes, "_run", lambda *all: tasks.append(all[1].sizes) or run(*all)
    )
    seqbatch.pack(source, source.parent / "shared", chat="m", tokenizer=tiny, workers=2)
    assert tasks[0] == [750, 750]
    assert oracle.shard_bytes(source.parent / "shared") == oracle.shard_bytes(expected.folder)


def test_a_cluster_repairs_a_pack_of_chats_and_audio(tiny, make, write):
    distributed = pytest.importorskip("distributed")
    file = io.BytesIO()
    soundfile.write(file, np.linspace(-1, 1, 50), 8000, format="FLAC")
    source = write({"m": CHATS * 20, "a": [file.getvalue()] * 80})
    options = {"chat": "m", "tokenizer": tiny, "input": "a", "decode": "a=audio"}
    options |= {"unaligned": True, "batch_size": 8, "shard_size": "20kB"}
    folder = make(source, **options).folder
    expected = oracle.shard_bytes(folder)
    min(folder.glob("*.npz")).unlink()
    with distributed.LocalCluster(
        n_workers=1, processes=False, dashboard_address=None, protocol="tcp", host="127.0.0.1"
    ) as cluster:
        seqbatch.pack(source, folder, scheduler=cluster.scheduler_address, **options)
    assert oracle.shard_bytes(folder) == expected


def test_the_command_loads_no_torch_and_shows_what_is_trained(tiny, write, cli, out):
    arguments = ["pack", write({"m": CHATS[:1]}), "--out", out, "--chat", "m", "--tokenizer", tiny]
    command = [sys.executable, "-X", "importtime", "-m", "seqbatch", *arguments]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " torch" not in imported and " transformers" not in imported
    shown = cli("inspect", out, "--batch", 0).stdout
    assert shown.index("labels: int32 (1, ") < shown.index("assistant\\n⟦Hello<|end|>⟧\\n")


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"t": ["a"]}, {}, "--tokenizer"),
        ({"t": ["a"]}, {"input": "t"}, "--tokenizer"),
        ({"m": CHATS}, {}, "--chat m"),
        ({"m": CHATS}, {"input": "m"}, "--chat m"),
        ({"m": CHATS}, {"chat": "m"}, "needs --tokenizer"),
        ({"m": CHATS}, {"chat": "m", "target": "y", "tokenizer": True}, "its own target"),
        ({"m": [[{"from": "a"}]]}, {"chat": "m", "tokenizer": True}, "the fields 'm.from'"),
        ({"x": [np.arange(2)]}, {"tokenizer": True}, "nothing to do"),
        ({"t": ["a"]}, {"input": "t", "tokenizer": "./absent"}, "no such file"),
    ],
)
def test_errors_name_the_options(columns, options, message, tiny, make):
    if options.get("tokenizer") is True:
        options = options | {"tokenizer": tiny}
    with pytest.raises(SeqbatchError, match=message):
        make(columns, **options)

"""Worker processes: the same bytes as threads, from any caller, and none that outlives its run."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import oracle
import pytest

import seqbatch
from seqbatch import DataError
from seqbatch.execution import local
from seqbatch.writer.store.memory import SharedMemory

OPTIONS = {"target": "y", "num_classes": 7, "keep": "id", "shard_size": "60kB", "workers": 3}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
ANY_JOB_PAYS = """
from seqbatch.execution import local
local.LEAST_PROCESS_JOB_BYTES = 0
local.WORK_BYTES_A_PROCESS = 1
"""
COMMAND = "import runpy; runpy.run_module('seqbatch', run_name='__main__')"
STALL = """
import time
from seqbatch.writer import scan
def _scan_section(*_):
    print("stalled", flush=True)
    time.sleep(60)
scan._scan_section = _scan_section
"""


@pytest.fixture
def sources(write, tmp_path):
    for seed in range(4):
        write(oracle.tagged(400, seed=seed), f"data/k={seed}/a.parquet")
    return tmp_path / "data"


@pytest.fixture
def expected(sources, make):
    return oracle.shard_bytes(make(sources, **OPTIONS | {"workers": 1}).folder)


def running_in(session):
    """The processes of a session, but for those that only wait to be reaped."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, own_session, *_ = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(own_session) == session and state != "Z":
            found.append(int(stat.parent.name))
    return found


def assert_all_end(session):
    for _ in range(200):
        if not running_in(session):
            return
        time.sleep(0.05)
    pytest.fail(f"{running_in(session)} outlived their run")


def start(script, *arguments):
    return subprocess.Popen(
        [sys.executable, "-c", script, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_a_small_job_starts_no_process(sources, make, monkeypatch):
    monkeypatch.setattr("seqbatch.execution.pool.process_pool", lambda _: pytest.fail("started"))
    assert make(sources, **OPTIONS).num_rows == 1600


@pytest.mark.parametrize("memory", ["2GB", "336.02MB"], ids=["in memory", "in files"])
def test_the_command_gives_the_bytes_of_one_thread(memory, sources, expected, out):
    script = ANY_JOB_PAYS + "import os; os.register_at_fork(after_in_parent=print)\n" + COMMAND
    for arguments in (
        ["pack", sources, "--out", out, "--memory", memory, *FLAGS],
        ["verify", out, "--source", "--workers=3"],
    ):
        with start(script, *arguments) as run:
            printed, errors = run.communicate(timeout=60)
        assert (run.returncode, errors) == (0, "")
        assert printed.startswith("\n" * 3), "no worker was forked"
        assert_all_end(run.pid)
    assert oracle.shard_bytes(out) == expected


def test_a_script_with_threads_and_no_main_guard(sources, expected, out, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"{ANY_JOB_PAYS}\nimport os, threading, seqbatch\nprint('top')\n"
        f"work = lambda: seqbatch.pack({str(sources)!r}, {str(out)!r}, **{OPTIONS})\n"
        "thread = threading.Thread(target=work)\nthread.start()\nthread.join()\n"
        "print(os.times().children_user > 0)"
    )
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr) == ("top\nTrue\n", "")
    assert oracle.shard_bytes(out) == expected


def test_an_error_in_a_worker_keeps_its_place(write, make, monkeypatch):
    monkeypatch.setattr(local, "LEAST_PROCESS_JOB_BYTES", 0)
    monkeypatch.setattr(local, "WORK_BYTES_A_PROCESS", 1)
    with pytest.raises(DataError, match=r"source-0.parquet, row 1, column 'x': the value is null"):
        make(write({"x": [[1], None]}), workers=3)


def test_an_error_in_a_worker_keeps_its_advice_on_vocabularies(write, make, monkeypatch, tmp_path):
    monkeypatch.setattr(local, "LEAST_PROCESS_JOB_BYTES", 0)
    monkeypatch.setattr(local, "WORK_BYTES_A_PROCESS", 1)
    (tmp_path / "letters.json").write_text('["a", "b"]')
    source = write({"x": [[1, 2, 3]], "y": [["a", "b"]]})
    options = {"target": "y", "vocab": {"y": tmp_path / "letters.json"}, "ctc_stride": 1}
    with pytest.raises(DataError, match="--reserve '<blank>'"):
        make(source, input="x", unaligned=True, workers=3, **options)


@pytest.fixture
def stalled(sources, out):
    """The command, with its workers in the middle of the scan."""
    with start(ANY_JOB_PAYS + STALL + COMMAND, "pack", sources, "--out", out, *FLAGS) as run:
        assert run.stdout.readline().startswith("stalled")
        assert len(running_in(run.pid)) == 4
        yield run
        assert_all_end(run.pid)


def test_workers_die_with_their_parent(stalled, sources, expected, out):
    stalled.kill()
    assert_all_end(stalled.pid)
    seqbatch.pack(sources, out, **OPTIONS)
    assert oracle.shard_bytes(out) == expected and len(oracle.names_in(out)) == len(expected) + 1


def test_a_killed_worker_is_a_clear_error(stalled, out):
    os.kill(max(set(running_in(stalled.pid)) - {stalled.pid}), signal.SIGKILL)
    errors = stalled.communicate(timeout=30)[1]
    assert stalled.returncode == 1 and errors.startswith("Error: A worker process was killed")
    assert not out.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_job_stops_it_quietly(number, stalled, out):
    os.killpg(stalled.pid, number)
    errors = stalled.communicate(timeout=30)[1]
    assert errors == f"Error: Stopped by {number.name}. Run again to finish.\n"
    assert not out.exists()


AWKWARD_CALLERS = {
    "a daemon process": "multiprocessing.get_context('fork').Pool(1).apply(work)",
    "no streams": "os.close(1); os.close(2); sys.stdout = sys.stderr = None; work()",
    "closed streams": "sys.stdout.close(); sys.stderr.close(); work()",
    "a deleted working folder": "os.chdir(tempfile.mkdtemp()); os.rmdir(os.getcwd()); work()",
}


@pytest.mark.parametrize("caller", AWKWARD_CALLERS)
def test_a_caller_that_cannot_start_processes_still_gets_its_pack(caller, sources, expected, out):
    script = (
        f"{ANY_JOB_PAYS}\nimport multiprocessing, os, sys, tempfile, seqbatch\n"
        f"def work(): seqbatch.pack({str(sources)!r}, {str(out)!r}, **{OPTIONS})\n"
        + AWKWARD_CALLERS[caller]
    )
    with start(script) as run:
        assert run.communicate(timeout=60) == ("", "")
    assert oracle.shard_bytes(out) == expected


@pytest.mark.parametrize("prelude", ["", ANY_JOB_PAYS], ids=["threads", "processes"])
def test_a_low_limit_on_open_files(prelude, write, make, out):
    """Each row group becomes a file of the store, and each shard needs them all."""
    source = write(oracle.tagged(1500), row_group_size=10)
    script = (
        f"{prelude}\nimport resource\nresource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))\n"
        "from seqbatch.execution.share import Share\nShare.chunk_bytes = 2000\n"
        "Share.store_bytes = 0\nfrom seqbatch.writer import supply\nsupply.LEAST_READ_BYTES = 0\n"
        "Share.block_bytes = 10**6\n" + COMMAND
    )
    with start(script, "pack", source, "--out", out, *FLAGS, "--workers=16") as run:
        assert run.communicate(timeout=60)[1] == ""
    assert oracle.shard_bytes(out) == oracle.shard_bytes(make(source, **OPTIONS).folder)


def test_no_worker_of_a_failed_run_outlives_the_stores_descriptors(write, make, monkeypatch):
    def close(memory):
        workers_left.append(multiprocessing.active_children())
        really_close(memory)

    workers_left = []
    really_close = SharedMemory.close
    monkeypatch.setattr(SharedMemory, "close", close)
    monkeypatch.setattr(local, "LEAST_PROCESS_JOB_BYTES", 0)
    monkeypatch.setattr(local, "WORK_BYTES_A_PROCESS", 1)
    others = multiprocessing.active_children()
    with pytest.raises(DataError):
        make(write({"x": [[1], None]}), workers=3)
    assert len(workers_left) == 1 and set(workers_left[0]) <= set(others)


def test_an_error_while_tasks_are_queued_is_one_message(write, out):
    source = write({"x": [None] + [[1]] * 300}, row_group_size=1)
    slow_sections = """
import time
from seqbatch.execution.share import Share
from seqbatch.writer import scan
Share.chunk_bytes = 1
real = scan._scan_section
def _scan_section(*arguments):
    real(*arguments)
    time.sleep(60)
scan._scan_section = _scan_section
"""
    script = ANY_JOB_PAYS + slow_sections + COMMAND
    with start(script, "pack", source, "--out", out, "--workers=3") as run:
        errors = run.communicate(timeout=30)[1]
    assert errors.startswith("Error: ") and "row 0, column 'x'" in errors
    assert_all_end(run.pid)


HALF_A_RESULT = """
import os, signal, sys, time
from multiprocessing.connection import Connection
from seqbatch.errors import SeqbatchError
from seqbatch.execution import own_process, pool

def send_half(is_killed):
    def send(connection, message):
        os.write(connection.fileno(), message[: len(message) // 2])
        if is_killed:
            os.kill(os.getpid(), signal.SIGKILL)
        print("sent", flush=True)
        time.sleep(60)

    Connection._send = send

if sys.argv[1] == "fork":
    own_process.claim_process(10**9)
try:
    with pool.process_pool(3) as workers:
        workers.submit(os.getpid).result()
        future = workers.submit(send_half, sys.argv[2] == "killed")
        if sys.argv[2] == "stopped":
            sys.stdin.readline()
            raise SeqbatchError("Another task failed")
        future.result()
except SeqbatchError as error:
    print(error)
"""


@pytest.mark.parametrize("kind", ["fork", "loky"])
@pytest.mark.parametrize("end", ["killed", "stopped"])
def test_a_worker_that_ends_halfway_through_a_result_hangs_nothing(kind, end):
    with start(HALF_A_RESULT, kind, end) as run:
        try:
            if end == "stopped":
                assert run.stdout.readline() == "sent\n"
            printed, errors = run.communicate("\n", timeout=20)
        finally:
            run.kill()
    assert printed.startswith("A worker process was killed" if end == "killed" else "Another task")
    assert errors == ""
    assert_all_end(run.pid)

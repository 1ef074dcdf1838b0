"""What the local sandbox hides, opens and limits."""

import os
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from airlock import Airlock, AirlockConfig, SecurityPolicy, SetupError
from airlock.sandbox import E2BSandbox, LocalSandbox, open_sandbox
from airlock.sandbox.local import supervisor_command
from tests.sandbox.support import evaluator, eventually, marked, new_mark
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("local")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, with a file in it, one beside it, and a link to that one."""
    work = tmp_path / "work"
    work.mkdir()
    (work / "note.txt").write_text("inside")
    (tmp_path / "other.txt").write_text("beside")
    (work / "link").symlink_to(tmp_path / "other.txt")
    monkeypatch.chdir(work)
    return work


def test_the_hosts_files_are_not_there(local, folder):
    paths = [str(path) for path in (folder, ROOT / "pyproject.toml", "note.txt", "/bin/sh")]
    assert evaluator(local)(f"result = [p for p in {paths} if os.path.lexists(p)]") == []


def test_the_interpreter_is_read_only_even_inside_a_writable_folder(local):
    run = evaluator(LocalSandbox(write=[Path(pytest.__file__).parents[4]]))
    assert run("import pytest; result = os.statvfs(pytest.__file__).f_flag & os.ST_RDONLY")


def test_reading_opens_the_roots_and_no_more(local, folder):
    run = evaluator(local, capabilities="filesystem_read")
    assert run("result = open('note.txt').read()") == "inside"
    assert run("result = os.path.exists('link'), os.listdir('..')") == (False, ["work"])
    with pytest.raises(OSError, match="Read-only"):
        run("open('note.txt', 'w')")


def test_writing_opens_the_roots(local, folder, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    run = evaluator(local, AirlockConfig(roots=[root]), capabilities="filesystem_write")
    assert not run(f"open('{root}/new', 'w').write('x'); result = os.path.exists('{folder}')")
    assert (root / "new").read_text() == "x"
    assert (root / "new").stat().st_uid == os.geteuid()
    with pytest.raises(PermissionError):
        run(f"os.chmod('{root}/new', 0o4755)")


READABLE = """
def readable(path):
    try:
        return bool(open(path, 'rb').read(1))
    except PermissionError:
        return False
"""


@pytest.mark.parametrize("capability", ["filesystem_read", "filesystem_write"])
def test_credentials_and_airlocks_state_stay_closed_in_the_roots(local, folder, capability):
    closed = [".env", "a/b/.env.prod", "a/server.key", ".ssh/config", ".git/config", "real"]
    opened = [".env.example", "b/.env/app.py", "b/site-packages/cacert.pem", "note.txt"]
    for name in closed + opened:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("x")
    Path(".envrc").symlink_to("real")
    policy = SecurityPolicy(rate_limits={"*": "1/hour"})
    guard = Airlock(policy=policy, store="sqlite:///state.db", audit="trail.jsonl")
    guard(lambda: None)()
    closed += ["state.db", "state.db-wal", "state.db.key", "trail.jsonl", ".trail.jsonl.head"]
    run = evaluator(local, capabilities=capability)
    assert run(f"{READABLE}result = list(filter(readable, {closed + opened}))") == opened
    for change in ("os.rename('.env', 'x')", "os.link('.env', 'x')", "open('.env', 'w')"):
        with pytest.raises(OSError, match=r"busy|cross-device|denied|Read-only"):
            run(change)


def test_a_store_with_no_key_file_is_closed_and_so_are_old_copies(local, folder, monkeypatch):
    monkeypatch.setenv("AIRLOCK_KEY", "k" * 32)
    policy = SecurityPolicy(rate_limits={"*": "1/hour"})
    tool = Airlock(policy=policy, store="sqlite:///state", audit="trail")(lambda: None)
    tool()
    shutil.copy("trail", "trail.1")
    subprocess.run(["cp", "state", "backup"], check=True)  # reading it here would drop its locks
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.execute("CREATE TABLE orders (id)")
    Path("trail.py").write_text("x")
    closed, opened = (
        ["state", "state-wal", "state-shm", "backup", "trail.1"],
        ["shop.db", "trail.py"],
    )
    look = f"{READABLE}result = list(filter(readable, {closed + opened}))"
    assert evaluator(local, capabilities="filesystem_read")(look) == opened
    assert "backup" in evaluator(LocalSandbox(read="backup"), capabilities="filesystem_read")(look)
    assert tool().code == "rate_limited"


def test_a_python_built_on_old_kernel_headers_will_do(monkeypatch):
    *python, code = supervisor_command("serve_calls")
    command = [*python, f"import os; os.pidfd_open = os.closerange = None; {code}"]
    monkeypatch.setattr("airlock.sandbox.pool.supervisor_command", lambda entry: command)
    assert evaluator(LocalSandbox(env={"A": "b"}))("result = [os.pidfd_open]") == [None]


def test_a_credential_that_comes_later_is_closed_and_a_listed_one_open(folder, monkeypatch):
    monkeypatch.setattr("airlock.sandbox.hiding._SETTLED_NS", 20_000_000)
    Path("client.pem").write_text("x")
    run = evaluator(LocalSandbox(read="client.pem"), capabilities="filesystem_read")
    time.sleep(0.03)  # so that what was found in the folder is kept
    assert run(f"{READABLE}result = readable('client.pem')")
    for _ in range(2):
        Path("draft").write_text("x")
        Path("draft").rename(".env")
        assert run(f"{READABLE}result = readable('.env')") is False


def test_roots_too_large_to_search_are_refused(local, folder, monkeypatch):
    monkeypatch.setattr("airlock.sandbox.hiding._MOST_FOLDERS", 2)
    Path("a/b/c").mkdir(parents=True)
    assert "config.roots" in evaluator(local, capabilities="filesystem_read")("pass").error


def test_listed_folders_and_variables_are_there(folder, tmp_path):
    (folder / "out").mkdir()
    (tmp_path / "alias").symlink_to("work")
    run = evaluator(LocalSandbox(read=tmp_path / "alias", write=["out"], env={"MODE": "a b"}))
    run(
        f"open('out/new', 'w').write(open('{tmp_path}/alias/note.txt').read() + os.environ['MODE'])"
    )
    assert (folder / "out" / "new").read_text() == "insidea b"
    with pytest.raises(OSError, match="Read-only"):
        run("os.remove('note.txt')")


def test_a_folder_that_was_replaced_is_seen_anew(folder):
    (folder / "data").mkdir()
    run = evaluator(LocalSandbox(read="data"))
    assert run(f"result = os.listdir('{folder}/data')") == []
    (folder / "data").rename(folder / "old")
    (folder / "data" / "new").mkdir(parents=True)
    assert run(f"result = os.listdir('{folder}/data')") == ["new"]


def test_the_network_is_off_unless_declared(local, port):
    connect = f"socket.create_connection(('localhost', {port})); result = 1"
    assert evaluator(local, capabilities="network_http")(connect) == 1
    with pytest.raises(OSError, match="unreachable"):
        evaluator(local)(connect.replace("localhost", "127.0.0.1"))


@pytest.mark.parametrize(
    "connect",
    [
        "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).connect('socket')",
        "socket.socketpair(type=socket.SOCK_DGRAM)[0].connect('socket')",
    ],
)
def test_a_unix_socket_in_an_open_folder_is_out_of_reach(local, folder, connect):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind("socket")
        with pytest.raises(PermissionError):
            evaluator(local, capabilities=["filesystem_write", "network_socket"])(connect)


def test_it_sees_only_its_own_processes_and_has_no_privilege(local):
    run = evaluator(local)
    assert run("result = [p for p in os.listdir('/proc') if p.isdigit()]") == ["1", "2"]
    assert "CapPrm:\t0000000000000000" in run("result = open('/proc/self/status').read()")
    assert len(run("result = os.listdir('/proc/self/fd')")) == 5
    with pytest.raises(PermissionError):  # the keeper, which shares the supervisor's memory
        run("open('/proc/1/mem', 'rb')")


def test_programs_need_their_capability_and_threads_do_not(local):
    shell = "result = subprocess.check_output('echo hi >/dev/stdout; python -c 1', shell=True)"
    assert evaluator(local, capabilities="process_spawn")(shell) == b"hi\n"
    run = evaluator(local)
    for code in (shell, "os.fork()"):
        with pytest.raises(PermissionError):
            run(code)
    assert run("import asyncio; result = asyncio.run(asyncio.to_thread(int, '7'))") == 7


def test_children_are_limited_and_none_outlives_the_call():
    name, mark = new_mark()
    run = evaluator(LocalSandbox(processes=20), capabilities="process_spawn")
    code = """
result = 0
try:
    while result < 200:
        if not os.fork():
            os.setsid()
            time.sleep(60)
        result += 1
except BlockingIOError:
    pass
"""
    assert run(mark + code) == run(mark + code) == 19
    assert not marked(name)


@pytest.mark.parametrize(
    "hog",
    [
        "data = b'x' * (300 << 20)",
        "import mmap; m = mmap.mmap(-1, 300 << 20); [m.write(bytes(1 << 20)) for _ in range(300)]",
        "os.fork(); os.fork(); data = b'x' * (60 << 20)",
    ],
)
def test_a_memory_hog_is_stopped(hog):
    name, mark = new_mark()
    run = evaluator(LocalSandbox(memory_mb=128), capabilities="process_spawn")
    refusal = run(f"{mark}{hog}\ntime.sleep(60)")
    assert refusal.code == "tool_failed" and "memory limit" in refusal.error
    assert not marked(name)
    assert run("result = len(b'x' * (30 << 20))") == 30 << 20


def test_the_scratch_folder_has_a_size():
    with pytest.raises(OSError, match="No space"):
        evaluator(LocalSandbox(scratch_mb=1))("open('big', 'wb').write(bytes(2 << 20))")


def test_a_stream_that_nobody_reads_ends_at_its_time_limit(local):
    name, mark = new_mark()

    @Airlock(sandbox=local).tool(timeout=1)
    def forever(code: str):
        exec(code)
        while True:
            yield 1

    stream = forever(mark)
    assert next(stream) == 1
    eventually(lambda: not marked(name))
    assert next(stream).code == "timeout"


def test_random_numbers_differ_between_calls(local):
    draw = random.random
    roll = Airlock(sandbox=local)(lambda: (draw(), random.random()))
    assert len({number for _ in range(3) for number in roll()}) == 6


def test_many_threads_each_get_their_own_result(local):
    run = evaluator(local)
    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(run, [f"result = {n}" for n in range(200)])) == list(range(200))


def test_a_killed_supervisor_is_replaced():
    name, mark = new_mark()
    run = evaluator(LocalSandbox(env={"OWN": name}))
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(run, mark + "time.sleep(60)")
        eventually(lambda: marked(name))
        supervisor = Path(f"/proc/{marked(name)[0]}/stat").read_text().split()[3]
        os.kill(int(supervisor), signal.SIGKILL)
        assert call.result().code == "tool_failed"
    assert run("result = 1") == 1


SCRIPT = """
import os, sys
from airlock import Airlock

@Airlock(sandbox="local")
def run(code: str):
    return eval(code)
"""


def test_a_forked_host_has_workers_of_its_own():
    rest = "run('0'); child = os.fork(); os.write(1, b'%d' % run('1' if child else '2'))"
    output = subprocess.check_output([sys.executable, "-W", "error", "-c", SCRIPT + rest])
    assert sorted(output) == list(b"12")


def test_nothing_outlives_a_killed_host():
    name, mark = new_mark()
    code = f"exec({mark!r}) or __import__('time').sleep(60)"
    with subprocess.Popen([sys.executable, "-c", f"{SCRIPT}run({code!r})"]) as host:
        eventually(lambda: marked(name))
        host.kill()
    eventually(lambda: not marked(name))


def test_without_isolation_the_call_is_refused_with_advice():
    """A sandboxed program may make no namespaces, just like a locked-down machine."""
    rest = """
print(run("print('ran')"))
try:
    Airlock(sandbox_required=True)(len)
except Exception as error:
    print(type(error).__name__)
"""
    run = evaluator(LocalSandbox(env={"PYTHONPATH": "/.airlock"}), capabilities="process_spawn")
    output = run(f"result = subprocess.check_output([sys.executable, '-c', {SCRIPT + rest!r}])")
    for words in (b'"sandbox_unavailable"', b"user namespaces", b"E2B", b"SandboxUnavailable"):
        assert words in output
    assert b"ran\n" not in output


@pytest.mark.parametrize(
    "settings",
    [{"read": "missing"}, {"write": "/"}, {"env": {"A": 1}}, {"memory_mb": 0}, {"timeout": "x"}],
)
def test_mistakes_raise_at_once(settings):
    with pytest.raises(SetupError):
        LocalSandbox(**settings)


def test_the_choice_of_sandbox(monkeypatch):
    monkeypatch.delenv("E2B_API_KEY", raising=False)
    assert isinstance(open_sandbox(True), LocalSandbox)
    assert "E2B_API_KEY" in open_sandbox("E2B").unavailable()
    monkeypatch.setenv("E2B_API_KEY", "key")
    assert isinstance(open_sandbox(True), E2BSandbox)
    for wrong in ("docker", 1, LocalSandbox):
        with pytest.raises(SetupError):
            open_sandbox(wrong)

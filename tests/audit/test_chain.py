"""The file: many writers, rotation, faults, and what a check finds."""

import asyncio
import fcntl
import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from airlock import Airlock, AirlockError, SetupError
from airlock.audit import Damaged, read_trail, tail, verify
from tests.stores.fixtures import KEY
from tests.stores.workers import finished, fork, guarded, in_processes, no_room_past


def write(trail, calls=5):
    call = guarded(audit=trail)
    assert all(call().ok for _ in range(calls))
    return trail.read_bytes().splitlines(keepends=True)


def bad_lines(*paths, **settings):
    return [fault.line for fault in verify(*paths, **settings).faults]


def test_processes_and_threads_keep_one_private_chain(trail):
    def work():
        calls = [guarded(audit=trail) for _ in range(2)]
        with ThreadPoolExecutor(4) as pool:
            return all(pool.map(lambda n: calls[n % 2]().ok, range(100)))

    assert all(in_processes(8, work))
    result = verify(trail)
    assert (result.ok, result.records, result.notes) == (True, 1600, [])
    assert result.head == tail(trail, 1)[0]["hash"]
    assert {file.stat().st_mode & 0o777 for file in trail.parent.iterdir()} == {0o600}


@pytest.mark.parametrize(
    ("edit", "first_bad"),
    [
        (lambda lines: lines.pop(0), 1),
        (lambda lines: lines.pop(4), 5),
        (lambda lines: lines.insert(3, lines[2]), 4),
        (lambda lines: lines.insert(3, lines.pop(6)), 4),
        (lambda lines: lines.insert(6, b"{}\n"), 7),
        (lambda lines: lines.append(b"added"), 11),
    ],
)
def test_the_first_bad_line_is_named(trail, edit, first_bad):
    lines = write(trail)
    edit(lines)
    trail.write_bytes(b"".join(lines))
    assert bad_lines(trail)[0] == first_bad


def test_a_change_to_any_byte_shows(trail):
    lines = write(trail, 1)
    for number, line in enumerate(lines):
        for at in range(len(line) - 1):
            changed = [*lines]
            changed[number] = line[:at] + bytes([line[at] ^ 1]) + line[at + 1 :]
            trail.write_bytes(b"".join(changed))
            assert bad_lines(trail)[0] == number + 1, changed[number]


def test_a_cut_tail_shows_against_an_earlier_head_and_at_the_next_write(trail):
    lines, head = write(trail), verify(trail).head
    write(trail, 1)
    assert verify(trail, head=head).ok
    trail.write_bytes(b"".join(lines[:6]))
    assert not verify(trail, head=head).ok
    write(trail, 1)
    assert bad_lines(trail) == [7]


def test_a_copy_with_other_line_endings_is_the_same_trail(trail):
    lines, records = write(trail), list(read_trail(trail))
    trail.write_bytes(b"\xef\xbb\xbf" + b"".join(lines).replace(b"\n", b"\r\n") + b"\r\n")
    assert verify(trail).ok
    assert list(read_trail(trail)) == records == tail(trail, 99)
    write(trail)
    assert verify(trail).ok


def test_a_keyed_trail_needs_its_key_and_cannot_be_replaced_by_one_without(trail, monkeypatch):
    forged = trail.with_name("forged.jsonl")
    write(forged)
    monkeypatch.setenv("AIRLOCK_KEY", KEY)
    write(trail)
    assert verify(trail).ok and verify(trail).keyed
    assert "no key" in verify(forged).faults[0].reason
    monkeypatch.setenv("AIRLOCK_KEY", KEY.upper())
    assert "another key" in verify(trail).faults[0].reason
    with pytest.raises(SetupError, match="another AIRLOCK_KEY"):
        Airlock(audit=trail)
    monkeypatch.delenv("AIRLOCK_KEY")
    with pytest.raises(AirlockError, match="Set AIRLOCK_KEY"):
        verify(trail)


def test_writers_that_start_together_with_different_keys_do_not_mix(trail, monkeypatch):
    keyless = guarded(audit=trail)
    monkeypatch.setenv("AIRLOCK_KEY", KEY)
    keyed = guarded(audit=trail)
    assert [keyed().code, keyless().code, keyed().code] == [None, "internal_error", None]
    assert verify(trail).ok


def test_a_short_key_is_refused_wherever_it_would_be_used(trail, monkeypatch):
    write(trail)
    monkeypatch.setenv("AIRLOCK_KEY", "hunter2")
    for use in (lambda: Airlock(audit=trail), lambda: Airlock()(write), lambda: verify(trail)):
        with pytest.raises(SetupError, match="at least 16"):
            use()


def test_a_writer_stops_once_a_newer_one_has_written(trail):
    call = guarded(audit=trail)
    call()
    with trail.with_name(".audit.jsonl.head").open("r+b") as state:
        state.write(b"AIRL\x02")
    assert call().code == "internal_error"


def copy_and_truncate(old, new):
    shutil.copy(old, new)
    os.truncate(old, 0)


@pytest.mark.parametrize("rotate", [os.rename, copy_and_truncate])
def test_the_chain_carries_on_after_rotation(trail, rotate):
    call, files = guarded(audit=trail), [trail.with_name(f"audit.{n}") for n in (2, 1)]
    call()
    rotate(trail, files[0])
    call()
    rotate(trail, files[1])
    write(trail)
    assert (verify(trail, *files).ok, verify(trail, *files).records) == (True, 14)
    assert bad_lines(files[0], trail) == [1]
    alone = verify(trail, head=verify(files[1]).head)
    assert alone.ok and "4 earlier records" in alone.notes[0].reason
    assert next(read_trail(trail))["continues"] == ("audit.1" if rotate is os.rename else "")


def test_rotation_and_kills_among_busy_writers(trail):
    call, chance, files = guarded(audit=trail), random.Random(2), []

    def work():
        while call().ok:
            pass

    for _ in range(15):
        workers = [fork(work) for _ in range(3)]
        for worker in workers:
            time.sleep(chance.uniform(0, 0.01))
            if trail.exists():
                files.append(trail.rename(trail.with_name(f"audit.{len(files)}")))
            worker.kill()
        assert [finished(worker) for worker in workers] == [-9] * 3
        assert call().ok
    result = verify(trail, *files)
    assert (result.faults, result.notes) == ([], [])


@pytest.mark.parametrize("rotations", [0, 1, 2])
def test_a_writer_that_dies_just_after_its_write(trail, rotations):
    call, files = guarded(audit=trail), []

    def die_after_writing():
        write = os.write
        os.write = lambda *arguments: os._exit(write(*arguments) > 0)
        call()

    call()
    for _ in range(rotations):
        files.append(trail.rename(trail.with_name(f"audit.{len(files)}")))
        assert finished(fork(die_after_writing)) == 1
    assert finished(fork(die_after_writing)) == 1
    files.append(trail.rename(trail.with_name("audit.last")))
    assert call().ok
    assert (verify(trail, *files).ok, verify(trail, *files).records) == (True, 5 + rotations)


def test_a_write_that_was_cut_short_is_removed(trail):
    lines = write(trail)
    with trail.open("ab") as file:
        file.write(lines[3][:150])
    assert verify(trail).ok and verify(trail).notes[0].line == 11
    assert len(write(trail, 1)) == 12
    assert verify(trail).ok


def test_a_damaged_record_is_kept_as_evidence(trail):
    damaged = b"".join(write(trail))[:-40]
    trail.write_bytes(damaged)
    assert bad_lines(trail) == [10]
    write(trail, 1)
    assert trail.read_bytes().startswith(damaged)
    assert bad_lines(trail) == [10]


@pytest.mark.parametrize(
    "harm",
    [Path.unlink, lambda file: file.write_bytes(b"\xff" * 199), lambda file: os.truncate(file, 0)],
)
def test_the_hidden_file_may_be_lost(trail, harm):
    def work():
        call = guarded(audit=trail)
        for next_writer in (call, lambda: guarded(audit=trail)()):
            write(trail)
            call()
            harm(trail.with_name(".audit.jsonl.head"))
            assert next_writer().ok
        assert call().ok and verify(trail).ok

    in_processes(1, work)


def test_a_full_disk_refuses_calls_until_there_is_room(trail):
    def work():
        call = guarded(audit=trail)
        call()
        with no_room_past(trail.stat().st_size + 100):
            full = call()
        return full.code, full.error, call().ok

    [(code, error, resumed)] = in_processes(1, work)
    assert (code, "did not run" in error, resumed) == ("internal_error", True, True)
    assert (verify(trail).ok, verify(trail).records) == (True, 4)


def test_a_stuck_writer_refuses_calls_until_it_lets_go(trail, monkeypatch):
    monkeypatch.setattr("airlock.audit.file.LOCK_WAIT", 0.05)
    call = guarded(audit=trail)
    with trail.with_name(".audit.jsonl.head").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert call().code == "internal_error"
    assert call().ok


async def test_an_async_call_waits_for_the_lock_off_its_loop(trail, monkeypatch):
    monkeypatch.setattr("airlock.audit.file.LOCK_WAIT", 10)
    call = guarded(asynchronous=True, audit=trail)
    with trail.with_name(".audit.jsonl.head").open() as lock:  # which only this loop can close
        fcntl.flock(lock, fcntl.LOCK_EX)
        waiting = asyncio.ensure_future(call())
        await asyncio.sleep(0.1)
        assert not waiting.done()
    assert (await waiting).ok


def test_paths_that_will_not_do(trail):
    trail.write_text("my notes\n")
    newer = trail.with_name("newer.jsonl")
    newer.write_text('{"v":2}\n')
    os.mkfifo(pipe := trail.with_name("pipe"))
    for path, message in {
        trail: "other than an audit trail",
        trail.parent: "directory",
        trail.parent / "no" / "a.jsonl": "No such",
        pipe: "not a regular file",
        newer: "format 2",
    }.items():
        with pytest.raises(SetupError, match=message):
            Airlock(audit=path)
    assert trail.read_text() == "my notes\n"
    with pytest.raises(AirlockError, match="Upgrade"):
        list(read_trail(newer))


def test_damaged_lines_are_numbered_and_the_rest_is_read(trail):
    lines = write(trail, 200)
    junk = [b"\xff\x00\n", b"[1]\n", b"[" * 3_000_000 + b"\n", b'{"v":1,"time":"noon"}\n']
    trail.write_bytes(b"".join([*lines[:390], *junk, *lines[390:]]))
    seen = []
    items = list(read_trail(trail, seen.append))
    assert [item.line for item in items if isinstance(item, Damaged)] == [391, 392, 393, 394]
    assert sum(seen) == trail.stat().st_size
    assert bad_lines(trail) == [391, 392, 393, 394]
    assert tail(trail, 300) == [item for item in items if isinstance(item, dict)][-300:]
    assert [r["seq"] for r in tail(trail, 2, lambda r: r["event"] == "start")] == [397, 399]

"""Linux namespaces, entered in two steps: one jail for a supervisor, one cell for each call."""

import ctypes
import os
import resource
import signal
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from . import seccomp

SCRATCH = "/tmp"

_NEWNS, _NEWUTS, _NEWIPC = 0x20000, 0x4000000, 0x8000000
_NEWUSER, _NEWPID, _NEWNET = 0x10000000, 0x20000000, 0x40000000
_CLONE_VM, _CLONE_FILES = 0x100, 0x400
_READ_ONLY, _NOSUID, _NODEV, _NOEXEC = 1, 2, 4, 8  # the same for mount and mount_setattr
_BIND, _RECURSIVE, _PRIVATE, _DETACH = 0x1000, 0x4000, 0x40000, 2
_PIDFD_OPEN, _CLOSE_RANGE, _MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 434, 436, 442, -100, 0x8000
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 1, 22, 2
_NO_CAPABILITIES = struct.pack("Ii", 0x20080522, 0), bytes(24)
_NOBODY = 65534
_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom")]
_DEVICE_LINKS = {
    "/dev/shm": SCRATCH,
    "/dev/fd": "/proc/self/fd",
    **{f"/dev/std{name}": f"/proc/self/fd/{fd}" for fd, name in enumerate(("in", "out", "err"))},
}

_libc = ctypes.PyDLL(None, use_errno=True)
_libc.capset.restype = ctypes.c_int  # looks it up once, not in each worker


class Plan(NamedTuple):
    """All that confined code may see and use."""

    mounts: list[tuple[str, str, bool]]  # path inside, path on the host, writable; outermost first
    links: dict[str, str]
    directory: str
    network: bool
    spawn: bool
    memory: int
    processes: int
    scratch: int


def _call(name: str, *arguments: Any) -> int:
    result: int = getattr(_libc, name)(*arguments)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def open_process(pid: int) -> int:
    """A Python that was built on old kernel headers, as conda's is, has no `os.pidfd_open`."""
    return _call("syscall", _PIDFD_OPEN, pid, 0)


def close_range(first: int, last: int = 2**31 - 1) -> None:
    """Such a Python's `os.closerange` tries every number in turn, which takes minutes."""
    _call("syscall", _CLOSE_RANGE, first, last, 0)


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    texts = os.fsencode(source), os.fsencode(target), kind.encode()
    _call("mount", *texts, ctypes.c_ulong(flags), options.encode())


def _restrict(path: str, attributes: int, flags: int = _AT_RECURSIVE) -> None:
    change = struct.pack("4Q", attributes, 0, 0, 0)
    size = ctypes.c_size_t(len(change))
    _call("syscall", _MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), flags, change, size)


def _filter(program: bytes) -> None:
    address = ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value
    header = struct.pack("HP", len(program) // 8, address)
    _call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, header)


def _lay_out(root: str, links: dict[str, str], mounts: Iterable[tuple[str, int, int]]) -> None:
    """Make the links under `root`, and mount each open file or folder with its attributes."""
    for path, destination in links.items():
        os.makedirs(os.path.dirname(root + path), exist_ok=True)
        os.symlink(destination, root + path)
    for path, fd, attributes in mounts:
        source, target = f"/proc/self/fd/{fd}", root + path
        os.makedirs(target if os.path.isdir(source) else os.path.dirname(target), exist_ok=True)
        if not os.path.exists(target):
            os.mknod(target)
        _mount(source, target, flags=_BIND | _RECURSIVE)
        _restrict(target, attributes)
        os.close(fd)


def _opened(mounts: Iterable[tuple[str, str, bool]]) -> list[tuple[str, int, int]]:
    """Opened first, because the mount that follows hides whatever lies under /tmp."""
    return [
        (path, os.open(source, os.O_PATH), _NOSUID | _NODEV | (0 if writable else _READ_ONLY))
        for path, source, writable in mounts
    ]


def _cover(path: str) -> None:
    """Put something that nobody can open over a file or folder."""
    with suppress(FileNotFoundError):  # it has gone, or is a link that leads out
        if os.path.isdir(path):
            _mount("tmpfs", path, "tmpfs", _READ_ONLY, "mode=0")
        else:
            _mount(os.devnull, path, flags=_BIND)
            _restrict(path, _NODEV)


def _store_files(path: str) -> list[str]:
    """A SQLite store's files, if `path` is one: its header says so.

    The host cannot look, as closing the file would drop the locks that SQLite holds on it there.
    """
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            header = file.read(72) or b""
    except (FileNotFoundError, PermissionError):  # the tool cannot read it either
        return []
    is_store = header.startswith(b"SQLite format 3") and header[68:] == b"AIRL"
    return [path + suffix for suffix in ("", "-wal", "-shm")] if is_store else []


def become_countable() -> None:
    """The kernel holds root to no process limit. That goes by the real id; files do not."""
    with open("/proc/self/uid_map") as ids:
        is_root = os.getuid() == 0 and ids.read().split()[:2] == ["0", "0"]
    if is_root:
        os.setresuid(_NOBODY, -1, -1)


def _unshare(namespaces: int) -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", namespaces)
    except PermissionError:
        _call("unshare", namespaces | _NEWUSER)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)


def wait_for(pid: int) -> int:
    """A child's exit status, as a shell gives it."""
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return code if code >= 0 else 128 - code


def enter_jail(plan: Plan) -> None:
    """Return as process 1 of a world that holds only the plan. The caller waits outside."""
    _unshare(_NEWNS | _NEWPID | _NEWIPC | _NEWUTS | (0 if plan.network else _NEWNET))
    if child := os.fork():
        close_range(0, 1)
        os._exit(wait_for(child))
    _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
    _call("sethostname", b"sandbox", 7)
    _mount("", "/", flags=_RECURSIVE | _PRIVATE)
    devices = [(path, os.open(path, os.O_PATH), _NOSUID | _READ_ONLY) for path in _DEVICES]
    mounts = _opened(plan.mounts)
    root = SCRATCH  # any folder will do as the place to build on
    _mount("tmpfs", root, "tmpfs", _NOSUID | _NODEV, "mode=755")
    os.mkdir(root + "/proc")
    os.mkdir(root + SCRATCH)
    _lay_out(root, plan.links | _DEVICE_LINKS, mounts + devices)
    _mount("proc", root + "/proc", "proc", _NOSUID | _NODEV | _NOEXEC)
    os.chdir(root)
    _call("syscall", seccomp.number("pivot_root"), b".", b".")
    _call("umount2", b".", _DETACH)
    _restrict("/", _READ_ONLY, flags=0)
    _filter(seccomp.for_everyone())


class Cells:
    """Makes the processes of each call. Lives in the jail's process 1."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._jail = open_process(os.getpid())
        self._stacks: dict[int, object] = {}
        self._threads_only = seccomp.threads_only()
        inside = SCRATCH + "/"
        self._links = {path: to for path, to in plan.links.items() if path.startswith(inside)}
        self._mounts = [(p, p, w) for p, _, w in plan.mounts if (p + "/").startswith(inside)]

    def fork(self) -> tuple[int, int]:
        """Fork into a new process namespace. Returns its keeper, and what `fork` does.

        The keeper is that namespace's process 1, whose death ends all the others. The worker
        cannot play that part: process 1 is deaf to its own signals. A second fork would double
        the cost of a call, so the keeper borrows this process's memory and only ever pauses.
        """
        stack = ctypes.create_string_buffer(1 << 14)
        top = ctypes.c_void_p(ctypes.addressof(stack) + len(stack))
        flags = _NEWPID | _CLONE_VM | _CLONE_FILES | signal.SIGCHLD
        keeper = _call("clone", _libc.pause, top, flags, None)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # only a keeper may ignore it
        self._stacks[keeper] = stack
        handle = open_process(keeper)
        _call("setns", handle, _NEWPID)
        os.close(handle)
        # Not os.fork, whose handlers copy a third of a worker's pages to repair locks and
        # threads, of which this process has none. Only the random numbers need renewing.
        if worker := _call("fork"):
            _call("setns", self._jail, _NEWPID)
        elif random := sys.modules.get("random"):
            random.seed()
        return keeper, worker

    def clear(self, keeper: int) -> None:
        """Kill a cell whose worker has been reaped, and wait until it is empty."""
        os.kill(keeper, signal.SIGKILL)
        os.waitpid(keeper, 0)
        del self._stacks[keeper]

    def enter(self, hidden: Iterable[str] = (), databases: Iterable[str] = ()) -> None:
        """In the worker: take a scratch folder and the limits, and give up every privilege."""
        plan = self._plan
        os.setsid()
        _call("unshare", _NEWNS)
        _mount("proc", "/proc", "proc", _READ_ONLY | _NOSUID | _NODEV | _NOEXEC, "subset=pid")
        mounts = _opened(self._mounts)
        size = f"size={plan.scratch},nr_inodes={plan.scratch // 4096 + 64}"
        _mount("tmpfs", SCRATCH, "tmpfs", _NOSUID | _NODEV, size)
        _lay_out("", self._links, mounts)
        for path in (*hidden, *(file for each in databases for file in _store_files(each))):
            _cover(path)
        os.chdir(plan.directory)
        # Processes are counted by user namespace. This one maps no ids, so nobody in it can
        # change theirs, regain a privilege or make another namespace.
        _call("unshare", _NEWUSER)
        _lower(resource.RLIMIT_NPROC, plan.processes)
        _lower(resource.RLIMIT_DATA, plan.memory)
        _lower(resource.RLIMIT_CORE, 0)
        if not plan.spawn:
            _filter(self._threads_only)
        _call("capset", *_NO_CAPABILITIES)


def _lower(limit: int, most: int) -> None:
    present = resource.getrlimit(limit)[1]
    value = most if present == resource.RLIM_INFINITY else min(most, present)
    resource.setrlimit(limit, (value, value))

"""The system calls that a confined process may not make, as a classic BPF program."""

import errno
import os
import struct

# Per machine: its AUDIT_ARCH value, and its column in the table of numbers.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_NUMBERS = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "chmod": (90, None),
    "clone": (56, 220),
    "clone3": (435, 435),
    "creat": (85, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fork": (57, None),
    "io_uring_setup": (425, 425),
    "keyctl": (250, 219),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "mq_open": (240, 180),
    "msgget": (68, 186),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "perf_event_open": (298, 241),
    "pivot_root": (155, 41),
    "request_key": (249, 218),
    "semget": (64, 190),
    "shmget": (29, 194),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "syslog": (103, 116),
    "userfaultfd": (323, 282),
    "vfork": (58, None),
}
# These answer as an older kernel would, so that libraries fall back to other calls.
_ABSENT = (
    *("add_key", "keyctl", "request_key", "syslog"),  # the host's, in any namespace
    *("clone3", "io_uring_setup", "openat2"),  # arguments that a filter cannot read
    *("memfd_create", "memfd_secret"),  # memory that no limit counts
    *("mq_open", "msgget", "semget", "shmget"),  # state that would outlive the call
    *("bpf", "perf_event_open", "userfaultfd"),  # common ways into the kernel
)
_MODE_ARGUMENT = {"chmod": 1, "creat": 1, "fchmod": 1, "mknod": 1, "open": 2, "openat": 3}
_MODE_ARGUMENT |= {"fchmodat": 2, "fchmodat2": 2, "mknodat": 2}

_LOAD, _AND, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_X32_CALL, _CLONE_THREAD, _SET_ID_BITS = 0x40000000, 0x10000, 0o6000
_AF_INET, _AF_INET6, _AF_NETLINK, _SOCK_STREAM, _SOCK_SEQPACKET = 2, 10, 16, 1, 5


def number(name: str) -> int | None:
    return _NUMBERS[name][MACHINES[os.uname().machine][1]]


def _op(code: int, value: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_so, skip_if_not, value)


_ALLOW = _op(_RETURN, 0x7FFF0000)
_DENY = _op(_RETURN, 0x50000 | errno.EPERM)
_NO_SUCH_CALL = _op(_RETURN, 0x50000 | errno.ENOSYS)


def _argument(index: int) -> bytes:
    return _op(_LOAD, 16 + 8 * index)


def _allow_only(*values: int) -> bytes:
    return b"".join(_op(_IF_EQUAL, value, 0, 1) + _ALLOW for value in values) + _DENY


def _program(rules: dict[str, bytes]) -> bytes:
    architecture = MACHINES[os.uname().machine][0]
    program = _op(_LOAD, 4) + _op(_IF_EQUAL, architecture, 1) + _NO_SUCH_CALL
    program += _op(_LOAD, 0) + _op(_IF_ANY_BIT, _X32_CALL, 0, 1) + _NO_SUCH_CALL
    for name, rule in rules.items():
        if (call := number(name)) is not None:
            program += _op(_IF_EQUAL, call, 0, len(rule) // 8) + rule
    return program + _ALLOW


def for_everyone() -> bytes:
    rules = dict.fromkeys(_ABSENT, _NO_SUCH_CALL)
    # A read-only folder does not stop a connection to a Unix socket in it, and one end of a
    # datagram pair can be pointed at such a socket too.
    rules["socket"] = _argument(0) + _allow_only(_AF_INET, _AF_INET6, _AF_NETLINK)
    rules["socketpair"] = _argument(1) + _op(_AND, 0xF) + _allow_only(_SOCK_STREAM, _SOCK_SEQPACKET)
    for name, index in _MODE_ARGUMENT.items():  # no set-user-id files left in a writable folder
        rules[name] = _argument(index) + _op(_AND, _SET_ID_BITS) + _allow_only(0)
    return _program(rules)


def threads_only() -> bytes:
    rules = dict.fromkeys(("execve", "execveat", "fork", "vfork"), _DENY)
    rules["clone"] = _argument(0) + _op(_AND, _CLONE_THREAD) + _allow_only(_CLONE_THREAD)
    return _program(rules)

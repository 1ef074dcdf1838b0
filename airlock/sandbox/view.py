"""Which of the host's files the local sandbox shows."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from airlock.arguments.safe import is_inside
from airlock.core.errors import SetupError

LIBRARIES = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/usr/share/zoneinfo", "/etc/localtime"),
)
PROGRAM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
PROGRAMS = (*PROGRAM_PATH, "/usr/libexec", "/usr/share", "/etc/alternatives")
NAMES_AND_CERTIFICATES = (
    *("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/services"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/usr/share/ca-certificates"),
    *("/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/ca-trust/extracted"),
)
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_KEPT_PRIVATE = ("/proc", "/sys", "/dev")

Folders = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(is_inside(path, folder) for folder in folders)


@cache
def import_path() -> tuple[str, ...]:
    """Where the standard library and the installed packages are."""
    standard = os.path.dirname(os.__file__)
    return tuple(
        entry
        for entry in sys.path
        if os.path.basename(entry) in (*_PACKAGE_FOLDERS, "lib-dynload", "DLLs")
        or is_within(entry, [standard])
    )


def is_installed(file: str) -> bool:
    return is_within(file, import_path())


def installation(prefix: str) -> list[str]:
    """The parts of a Python or Node installation that its programs need. It may be a home."""
    parts = ("lib", "lib64", "pyvenv.cfg", "ssl/cacert.pem", "ssl/cert.pem", "share/zoneinfo")
    return [os.path.join(prefix, part) for part in parts]


def to_paths(what: str, paths: Folders) -> tuple[str, ...]:
    """Absolute paths, each of which exists and can be shown."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    found = tuple(os.path.abspath(os.path.expanduser(path)) for path in listed)
    for path in found:
        real = os.path.realpath(path)
        if not os.path.exists(real):
            raise SetupError(f"{what} names {path}, which does not exist.")
        if real == "/" or is_within(real, _KEPT_PRIVATE):
            raise SetupError(f"{what} names {path}, which would undo the sandbox. List less.")
    return found


def _links_along(path: str) -> dict[str, str]:
    """Each symbolic link that is followed on the way to `path`, with its text."""
    links = {}
    for step in (Path(path), *Path(path).parents):
        if step.is_symlink():
            folder, text = os.path.realpath(step.parent), os.readlink(step)
            links[os.path.join(folder, step.name)] = text
            links |= _links_along(os.path.join(folder, text))
    return links


def lay_out(
    read: Iterable[str], write: Iterable[str]
) -> tuple[list[tuple[str, str, bool]], dict[str, str]]:
    """The mounts and links that put each path where the host has it. The innermost decides."""
    named = dict.fromkeys(read, False) | dict.fromkeys(write, True)
    named = {path: writable for path, writable in named.items() if os.path.exists(path)}
    mounts: list[tuple[str, str, bool]] = []
    for path, writable in sorted({os.path.realpath(p): w for p, w in named.items()}.items()):
        around = [mode for outer, _, mode in mounts if is_within(path, [outer])]
        if around[-1:] != [writable]:
            mounts.append((path, path, writable))
    shown = [path for path, _, _ in mounts]
    links = {at: to for path in named for at, to in _links_along(path).items()}
    return mounts, {at: to for at, to in links.items() if not is_within(at, shown)}


def starting_directory(opened: Iterable[str], cwd: str | None = None) -> str:
    """The host's working directory if it is open, so that relative paths mean the same."""
    here = os.path.realpath(cwd or os.curdir)
    return here if is_within(here, map(os.path.realpath, opened)) else "/tmp"

"""Commands that run other commands, such as `env`, `xargs`, `sh -c` and `find -exec`."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import NamedTuple

Word = str | None  # None: any number of words, which only the running shell can tell


class Command(NamedTuple):
    words: tuple[Word, ...]
    assigns: tuple[str, ...] = ()
    reads: tuple[Word, ...] = ()
    writes: tuple[Word, ...] = ()


UNKNOWN = Command((None,))
Parse = Callable[[str], list[Command]]

_MOST_LAUNCHERS = 16
# For each, the options that stand alone and those that take the next word. After any other, the
# command is unknown.
_OPTIONS = {
    "builtin": ("", ""),
    "busybox": ("", ""),
    "command": ("-p", ""),
    "doas": ("-n", "-u"),
    "env": ("-i|--ignore-environment", "-u"),
    "exec": ("-[cl]+", ""),
    "nice": (r"-n?\d+", "-n"),
    "nohup": ("", ""),
    "setsid": ("-[cfw]+", ""),
    "stdbuf": (r"-[ioe]\w+", "-[ioe]"),
    "sudo": ("-[EHn]+", "-[ug]"),
    "time": ("-p", ""),
    "timeout": (r"--foreground|--preserve-status|--(signal|kill-after)=\w+", "-[ks]"),
    "xargs": (r"-[0rtx]+|-[nPL]\d+|-I.+|--null|--no-run-if-empty", "-[nPLdI]"),
}
_SHELLS = re.compile(r"(r?ba|da|a|m?k|z)?sh")
# Keywords that the parser took for a command, and what runs text or changes what a name means.
_OPAQUE = re.compile(
    r"[!{}]|\[\[|\]\]|if|then|elif|else|fi|for|select|while|until|do|done|case|esac|function|coproc"
    r"|alias|bind|compgen|complete|enable|fc|hash|let|mapfile|readarray|shopt|trap|jobs"
    r"|at|batch|caffeinate|chroot|chrt|flock|ionice|ltrace|nsenter|parallel|pkexec|runuser|script"
    r"|setpriv|sg|strace|su|systemd-run|taskset|unshare|watch|t?csh|fish|pwsh|(?s:.*=.*)"
)
# These take the names of variables, and Bash evaluates a subscript: `read 'a[$(command)]'`.
_TAKE_NAMES = {"read", "unset", "wait", "getopts"}
_DECLARE = {"declare", "typeset", "local", "readonly", "export"}


def unwrap(command: Command, parse: Parse, depth: int = 0) -> Iterator[Command]:
    """The command, then each that it would run. `/bin/rm` counts as itself and as `rm`."""
    name, *args = command.words
    yield command
    if name is None:
        return
    if depth > _MOST_LAUNCHERS or _OPAQUE.fullmatch(name) or _evaluates(name, args, command):
        yield UNKNOWN
    elif name == "eval" or _SHELLS.fullmatch(name) or name in ("source", "."):
        yield from _script(name, args, parse)
    else:
        for inner in _launched(name, args):
            assigns = command.assigns + inner.assigns
            yield from unwrap(
                command._replace(words=inner.words, assigns=assigns), parse, depth + 1
            )


def _evaluates(name: str, args: list[Word], command: Command) -> bool:
    if name in _DECLARE:
        named = [arg for arg in args if arg is not None]
        plain = all(re.match(r"\w+($|\+?=(?!\())", arg) for arg in named)
        return not plain or len(args) - len(named) > len(command.assigns)
    if name == "printf":
        return bool(args) and (args[0] is None or args[0].startswith("-v"))
    if name in ("test", "["):
        return None in args or "-v" in args
    return name in _TAKE_NAMES and any(arg is None or "[" in arg for arg in args)


def _script(name: str, args: list[Word], parse: Parse) -> list[Command]:
    """The commands that a shell is given as text. Those in a script's file are not looked into."""
    known = [str(arg) for arg in takewhile(lambda arg: arg is not None, args)]
    if name == "eval":
        is_plain = known == args and known and not known[0].startswith("-")
        return parse(" ".join(known)) if is_plain else [UNKNOWN]
    options = [*takewhile(re.compile("-[celnuvx]+").fullmatch, known)]
    script = next(iter(known[len(options) :]), "-")  # with none, a shell reads its input
    if script.startswith(("-", "+")):
        return [] if args == ["--version"] else [UNKNOWN]
    if "c" in "".join(options):
        return parse(script)
    return [UNKNOWN] if re.search(r"(^|/)(dev|proc|fd)/|stdin$", script) else []


def _launched(name: str, args: list[Word]) -> Iterator[Command]:
    if "/" in name:
        yield Command((posixpath.basename(name), *args))
    elif name == "find":
        yield from _found(args)
    elif name in _OPTIONS and not (name == "command" and args[:1] in (["-v"], ["-V"])):
        yield from _after_options(name, args)


def _found(args: list[Word]) -> Iterator[Command]:
    if None in args:
        yield UNKNOWN
        return
    words: list[Word] | None = None
    for arg in args:
        if words is None:
            words = [] if arg in ("-exec", "-execdir", "-ok", "-okdir") else None
        elif arg == ";" or (arg == "+" and words[-1:] == [None]):
            yield Command(tuple(words or [None]))
            words = None
        else:
            words.append(None if "{}" in str(arg) else arg)
    if words is not None:
        yield UNKNOWN


def _after_options(name: str, args: list[Word]) -> Iterator[Command]:
    alone, with_value = _OPTIONS[name]
    start, marker = 0, None
    while (option := args[start] if start < len(args) else None) and option.startswith("-"):
        if option == "--":
            start += 1
            break
        takes = bool(re.fullmatch(with_value, option))
        if not (takes or re.fullmatch(alone, option)):
            yield UNKNOWN
            return
        if option.startswith("-I"):
            marker = option[2:] or "".join(map(str, args[start + 1 : start + 2]))
        start += 1 + takes
    start += name == "timeout"  # its duration
    assigns = []
    while start < len(args) and (found := re.match(r"(\w+)=", args[start] or "")):
        assigns.append(found[1])
        start += 1
    words = args[start:]
    if None in args[:start]:
        yield UNKNOWN
    elif name == "xargs":
        words = [None if word and marker and marker in word else word for word in words or ["echo"]]
        yield Command((*words, None), tuple(assigns))
    elif words:
        yield Command(tuple(words), tuple(assigns))

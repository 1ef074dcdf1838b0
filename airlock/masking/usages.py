"""Passwords that only their place tells: in a command, a call or a connection string."""

from __future__ import annotations

from functools import partial

from airlock.masking.credentials import is_blank, looks_chosen, looks_random
from airlock.masking.kinds import SECRET, Rule, Span, lazy
from airlock.masking.view import QUOTES, UNSPACED

_Q = f"[{QUOTES}]"
_BARE = rf"[^\s{QUOTES}]"
_ARGUMENT = rf"{_Q}?(\x03|(?![-$]){_BARE}{{4,200}}+)"
_WORD = r"[^\s|;&]{1,80}+ +"
_USER = r"[\w.@\\/-]{1,80}+"
_LATER = rf"(?:{_WORD}){{0,12}}?"
_STRING = rf"[bur@]?{_Q}({_BARE}{{4,200}}+){_Q}"
_REACH = 400  # characters from what tells to the password, within what a stream remembers

# What tells, for RE2 and `re` alike, and what follows it. The group is the password.
_CERTAIN = {
    r"\bcurl ": rf"[^\n]{{0,200}}?(?<= )(?:-[uU]|--(?:proxy-)?user) ?{_Q}?[\w.@-]+:({_BARE}+)",
    r"\b(?:mysql|mariadb)(?:-?dump|admin)? ": rf"(?:[^\n]{{0,200}}? )??-p{_ARGUMENT}",
    r"\bsshpass -p": rf" ?{_ARGUMENT}",
    r"\b(?:redis|valkey)-cli ": rf"(?:-[\w-]+ (?:{_WORD})?){{0,6}}?-a {_ARGUMENT}",
    r"\b(?:docker|podman|az|oc|cf|registry) login |\bmongo(?:sh|dump|restore) ": (
        rf"{_LATER}-p {_ARGUMENT}"
    ),
    r"\b(?:sqlcmd|bcp|ipmitool|mosquitto_[ps]ub) ": rf"{_LATER}-P ?{_ARGUMENT}",
    r"\bldap(?:search|add|modify|delete|whoami|passwd) ": rf"{_LATER}-w {_ARGUMENT}",
    r"\bhtpasswd -[A-Za-z]*b[A-Za-z]* ": rf"(?:\S*[./]{_WORD})?{_WORD}{_ARGUMENT}",
    r"\brabbitmqctl (?:add_user|change_password) ": rf"{_WORD}{_ARGUMENT}",
    r"[sS]et_?[pP]assword\(|\bConvertTo-SecureString (?:-String )?": _STRING,
    r"[aA]uth=?\(": rf"{_Q}[\w.@-]+{_Q}, ?{_STRING}",
    r"\b(?:sqlplus|expdp|impdp) |\bjdbc:oracle:\w+:": rf"(?:-\w )?\w+/([^\s@{QUOTES}]{{3,80}}+)",
    r"\bsnmp-server community |\br[ow]community ": _ARGUMENT,
    r"\bKey Content +: ": _ARGUMENT,  # netsh
}
# Here it may as well be a port, a path or a name, so it must look like a password.
_LIKELY = {
    r" (?:-[uU]|--user(?:name)?)[ =]": rf"{_USER}[:%]{_ARGUMENT}|{_WORD}-[pP] {_ARGUMENT}",
    r"\b(?:(?:un)?zip|7za?|rar) ": rf"{_LATER}-(?:P |p){_ARGUMENT}",
    r"\b(?:openssl|nuget) ": rf"{_LATER}-k {_ARGUMENT}",
    r"(?: -a|[ -]auth|-creds|credentials(?::| are))[ =]": rf"{_Q}?{_USER}:{_ARGUMENT}",
    r"-keychain -p | /p:": _ARGUMENT,
    r"\bnet use(?:r)? ": rf"(?:{_WORD}/user:)?{_WORD}{_ARGUMENT}",
    r"(?i:\bidentified by) |\bAUTH ": rf"([^\s;{QUOTES}]{{4,80}}+)",
    r"\b(?:echo|printf) ": (
        rf"(?:-n )?{_Q}?(?:\w+:)?({_BARE}{{4,200}}+){_Q}? ?\| ?[^\n|]{{0,120}}?"
        r"(?:passw|sudo -S|login)"
    ),
    r":(?:5432|\*):": rf"[\w*-]{{1,64}}:[\w*.-]{{1,64}}:({_BARE}{{4,200}}+)",  # .pgpass
    r"\]:(?:587|465)[ \t]": rf"[ \t]{{0,24}}[^\s:]{{1,80}}:({_BARE}{{4,200}}+)",  # Postfix
    r"(?i:user[._]?(?:info|pwd)) ?[=:]": rf" ?{_Q}?{_USER}:{_ARGUMENT}",
    r"\.(?:infura\.io/v3|alchemy\.com/v2)/|[?&]appid=": r"([\w-]{20,64}+)",
}
_AFTER = lazy("|".join(f"(?:{a})(?:{b})" for a, b in _CERTAIN.items()))
_PERHAPS_AFTER = lazy("|".join(f"(?:{a})(?:{b})" for a, b in _LIKELY.items()))


def _following(is_certain: bool, text: str, start: int, _: int) -> Span | None:
    match = (_AFTER if is_certain else _PERHAPS_AFTER).match(text, start)
    if not match or match.start(group := match.lastindex or 0) - start > _REACH:
        return None
    found = not is_blank(match[group]) if is_certain else looks_chosen(match[group])
    return (*match.span(group), SECRET) if found else None


_SIGNS_IN = (
    r"(?:[lL]ogin|[aA]uth(?:enticate|entication)?|Credentials?|[cC]onnect(?:ion)?|[hH]mac|Client"
    r"|Fernet|\bPDO|\bmysqli|\bjwt\.(?:sign|verify|encode|decode))\("
)
_NEXT_ARGUMENT = lazy(rf"\s*+(?:{_STRING}|(?:[^\n,()]|\([^\n()]{{0,40}}\)){{1,80}}+(?=,))(,)?")


def _passed(text: str, opening: int, position: int) -> Span | None:
    """A text among a call's first arguments. A host or a user comes before a password."""
    earliest = 2 if text[opening:position].lower().startswith(("connect", "client")) else 1
    for count in range(4):
        if position - opening > _REACH or not (match := _NEXT_ARGUMENT.match(text, position)):
            break
        value = match[1] or ""
        is_placed = count >= earliest or len(value) >= (20 if looks_random(value) else 32)
        if is_placed and looks_chosen(value) and value.count("-") != 4:  # no UUID
            return *match.span(1), SECRET
        if not match[2]:
            break
        position = match.end()
    return None


_GO_LOGIN = lazy(rf"({_BARE}{{1,128}}?):[\w.-]+(?![\w.:-])")  # read backwards


def _before_address(text: str, start: int, _: int) -> Span | None:
    """As in Go's `user:password@tcp(host)/name`."""
    match = _GO_LOGIN.match(text[max(0, start - 200) : start][::-1])
    if not match or is_blank(match[1][::-1]) or match[1].endswith("//"):
        return None
    return start - match.end(1), start, SECRET


RULES = (
    Rule((SECRET,), "|".join(_CERTAIN), partial(_following, True)),
    Rule((SECRET,), "|".join(_LIKELY), partial(_following, False)),
    Rule((SECRET,), _SIGNS_IN, _passed),
    Rule((SECRET,), r"@(?:tcp|unix)\(", _before_address),
)

_TELLS = "|".join([*_CERTAIN, *_LIKELY, _SIGNS_IN])
# For RE2.
UNFINISHED = (
    # What is echoed is known for a password only by the command that reads it.
    r"\b(?:echo|printf) (?:-n )?\S+ ?(?:\|[^\n]*)?",
    # A script with no spaces ends other words, but not a password, here or in a URL or a tag.
    rf"(?:(?:{_TELLS})[^\n]*|[\w/][:>]\S*)[{UNSPACED}]\S*",
)

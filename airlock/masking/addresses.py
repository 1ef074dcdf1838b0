"""E-mail addresses, bank accounts and IP addresses."""

from __future__ import annotations

import re
from functools import cache

from airlock.masking.kinds import EMAIL, IBAN, IP_ADDRESS, Rule, Span, lazy, words
from airlock.masking.view import UNSPACED

# The pattern for the part before the @ reads backwards. It stops at a percent escape.
_MARKS = "\u0300-\u036f\u0900-\u0dff"  # which `\w` leaves out
_LOCAL = lazy(rf"(?:(?![0-9A-F][0-7]%|[{UNSPACED}])[\w.+%{_MARKS}-]|(?<=\w)'(?=\w\w|[oOdD]))+")
_DOMAIN = lazy(
    rf"(?:(?:[^\W_{UNSPACED}]|[{_MARKS}-]){{1,63}}+\.){{1,8}}"
    rf"(xn--[a-z0-9]{{2,24}}|[a-z]{{2,24}}+|[A-Z][A-Za-z]{{1,23}}+|[^\W\d_{UNSPACED}]{{2,24}}+)"
)
_IN_URL = lazy(r"([^\s/?\"'\x01<>,;]*)//:([A-Za-z0-9+.-]*)")
# After these, `name@host` is a login on a server. Any other scheme may name a person by address.
_SERVER_SCHEME = lazy(
    r"(?i)(?:https?|wss?|s?ftps?|ssh|scp|git|svn|rsync|smb|telnet|ldaps?|postgres(?:ql)?|mysql"
    r"|mariadb|mssql|oracle|mongodb|rediss?|amqps?|mqtts?|nats|clickhouse|abfss?|wasbs?)(?:\+.*)?"
)
_MAILBOXES = lazy(
    r"(?i)(?:gmail|googlemail|outlook|hotmail|live|yahoo|icloud|aol|proton(?:mail)?|gmx|qq)"
    r"(?:\.\w{2,3}){1,2}"
)
_BEFORE_HOST = lazy(r"(?::[^\s/@\"]{0,256}+)?@")
_BINARY = lazy("[\x00\x04-\x08\x0e-\x1f\udc80-\udcff]")
_NOT_DOMAINS = words(
    """png jpg jpeg gif svg webp avif ico js mjs ts tsx css json html txt log conf yaml yml patch
    service socket timer slice target mount tgz gz"""
)
# The commonest case, which needs none of the judgement below.
PLAIN_EMAIL = lazy(
    r'(?<![^\s<,;"])[a-z0-9][a-z0-9._+-]{3,40}+@(?:[a-z0-9-]{1,40}+\.){1,3}(?:com|org|net|edu|io)'
    r'(?=\.?(?:[\s>),;"!?]|\Z))'
)


def _email(text: str, start: int, _: int) -> Span | None:
    at = start + 1
    before = text[max(0, at - 128) : at][::-1]
    local, domain = _LOCAL.match(before), _DOMAIN.match(text, at + 1)
    if not local or not domain or domain[1] in _NOT_DOMAINS:
        return None
    name, end = local[0].rstrip(".+-%"), domain.end()
    start = at - len(name)
    is_remote = name == "tig" and (text[end : end + 1] == ":" or domain[0].startswith("git"))
    if not name or is_remote or _is_login(before, name, domain):
        return None
    if end - start < 14 and domain[1] != "com" and _BINARY.search(text, max(0, start - 8), end):
        return None  # such short matches come about by chance in an image or an archive
    return start, end, EMAIL


def _is_login(before: str, name: str, domain: re.Match[str]) -> bool:
    """Whether this @ only parts a URL's user or password from its host."""
    if not (url := _IN_URL.match(before)) or _BEFORE_HOST.match(domain.string, domain.end()):
        return False
    if ":" in url[1] or "@" in url[1]:
        return True
    is_personal = "." in name or _MAILBOXES.fullmatch(domain[0])
    return not is_personal and _SERVER_SCHEME.fullmatch(url[2][::-1]) is not None


_AS_NUMBERS = {ord(c): str(int(c, 36)) for c in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"}


@cache
def _iban_shape(country: str) -> re.Pattern[str] | None:
    from stdnum import numdb

    layout = numdb.get("iban").info(country)[0][1].get("bban")  # such as 4!a6!n8!n
    if not layout:
        return None
    classes = {"n": "[0-9]", "a": "[A-Za-z]", "c": "[A-Za-z0-9]"}
    fields = re.findall(r"(\d+)!([nac])", layout)
    rest = "".join(f"(?:[ -]?{classes[kind]}){{{size}}}" for size, kind in fields)
    return re.compile(rf"[A-Za-z]{{2}}\d\d{rest}(?![A-Za-z0-9])")


def _iban(text: str, start: int, _: int) -> Span | None:
    shape = _iban_shape(text[start : start + 2].upper())
    if not shape or not (match := shape.match(text, start)):
        return None
    compact = match[0].upper().replace(" ", "").replace("-", "")
    valid = int((compact[4:] + compact[:4]).translate(_AS_NUMBERS)) % 97 == 1
    return (start, match.end(), IBAN) if valid else None


_IPV4 = lazy(r"(?<![\w.])(?<!\d-)(?:\d{1,3}\.){3}\d{1,3}(?![^\W_]|\.\d)")
_IPV6 = lazy(r"(?<![\w.])[0-9a-fA-F]{0,4}(?::[0-9a-fA-F]{0,4}){2,7}(?:(?:\.\d{1,3}){3})?(?!\w)")
_VERSION = lazy(r"(?i)(?:version|\bver|\bv|release|build|section|[a-z]/|[=<>~]=)[\"':= ]{0,4}\Z")


def _ip_address(text: str, start: int, _: int) -> Span | None:
    from ipaddress import ip_address

    if text[start] == ":" and text[start + 1] != ":":  # after a label
        start += 1
    if not (match := _IPV4.match(text, start) or _IPV6.match(text, start)):
        return None
    address = match[0] if match[0].endswith("::") else match[0].rstrip(":")
    try:
        ip_address(address)
    except ValueError:
        return None
    if ":" in address:
        is_slice = text[start - 1 : start] == "[" and len(address) < 7
        plausible = not is_slice and any(map(str.isdigit, address))
    else:
        plausible = not _VERSION.search(text, max(0, start - 12), start)
    return (start, start + len(address), IP_ADDRESS) if plausible else None


EMAIL_RULE = Rule((EMAIL,), r"[^\s@]@[\w\x{80}-\x{10ffff}-]+\.", _email)
RULES = (
    EMAIL_RULE,
    Rule(
        (IBAN,),
        r"\b(?:[A-Z]{2}|[g-z][a-z]|[a-f][g-z]|[bd]e)\d\d(?:[ -]?[A-Za-z0-9]){0,8}[ -]?\d\d[ -]?\d",
        _iban,
    ),
    Rule((IP_ADDRESS,), r"\b(?:\d{1,3}\.){3}\d{1,3}", _ip_address),
    Rule(
        (IP_ADDRESS,),
        r"(?i)(?:\b[0-9a-f]{1,4}(?::[0-9a-f]{1,4})*)?::[0-9a-f:]*|\b(?:[0-9a-f]{1,4}:){7}",
        _ip_address,
    ),
)

"""Secrets that stand apart from their key: past a type, a tag, a table's rule or a few words.

The tie is looser than in `credentials`, so the value itself must look like a secret, and the more
so the looser the tie.
"""

from __future__ import annotations

from itertools import islice

from airlock.masking import labels
from airlock.masking.credentials import is_secret, key_before, looks_chosen, looks_random
from airlock.masking.kinds import SECRET, Rule, Span, lazy, words
from airlock.masking.view import MASKED, QUOTES, UNSPACED

_REACH = 120
_CUE = r"(?i:pass(?:word|wd|phrase|code)?|pwd?|secret|token|key|credential|auth(?:tok)?)s?"
_HINT = r"[A-Za-z]{4}[!@#$%^&*]?\d\d|[A-Za-z!#%^*]\d+[A-Za-z!#%^*]|[a-z][A-Z][a-z]?[A-Z]"
_CUES, _HINTS = lazy(rf"{_CUE}(?![a-z])[A-Za-z_-]{{0,40}}+"), lazy(_HINT)

_INSIDE = rf"[^\s<>{QUOTES}{UNSPACED}]"
_CANDIDATE = lazy(rf"(?<=[\s=>|\[{{*{QUOTES}])(?![=|\[{{*])(?=({_INSIDE}{{8,256}}+))")
_REST = lazy(r"[\w+/=-]*")
_ENDING = lazy(r"[&;,](?=[\w.-]{1,40}=)|[,;.)\]}|]{1,8}\Z|\*\*\Z")

# These read what stands between the key and the value.
_GOES_ON = r"[:>{|,=(][ \t]*[\r\n]\s*"
_CLOSED = lazy(rf"[{MASKED};}}]|[.!?] (?![^.:]*:[^:]*\Z)|[\r\n]")
_CONTINUATIONS = lazy(_GOES_ON)
_ASIDES = lazy(rf" [\w:-]+=[{QUOTES}][^\s<>]*[{QUOTES}](?=[ >])|\([^()]*\)|\[\w*\]|&\w+|</\w+>")
_WORDS = lazy(r"[A-Za-z][\w-]*")
_OWN_KEY = lazy(rf"([A-Za-z][\w-]*)(?:[{QUOTES}]? ?[:=]|>)\s*[{QUOTES}]?\Z")
_SENTENCE = lazy(rf" [^:=,]*(?::| is)\s+[*{QUOTES}]*\Z")
_SHORT_PASSWORD = lazy(r"(?i)(?:pass|pwd?)\Z")
_WORD_AND_NUMBER = lazy(r"[A-Za-z]+\d+")
_FILLERS = words(
    """is was are be been has will set to now here below as follows generated new value default
    string str text static byte bytes char u8 const val td th dt dd code pre b n r strong span
    cdata"""
)
_NOT_ITS_NAME = words("for from of by in with user username account login host client session sha")


def _mentioned(text: str, start: int, end: int) -> list[Span]:
    found: list[Span] = []
    for cue in _CUES.finditer(text, max(start, end - 2 * _REACH), end + 40):
        if cue.start() >= end or (found and cue.start() < found[-1][1]):
            continue
        key, _ = key_before(text, cue.end())
        label = labels.label(key)
        if label in labels.SECRETS and (span := _first_value(text, cue.end(), key, label)):
            found.append(span)
    return found


def _first_value(text: str, position: int, key: str, label: str | None) -> Span | None:
    for candidate in islice(_CANDIDATE.finditer(text, position, position + _REACH + 256), 6):
        start = candidate.start()
        if start > position + _REACH:
            break
        if _HINTS.search(value := _ENDING.split(candidate[1], 1)[0]) and looks_chosen(value):
            if not _belongs(key, label, text[position:start], value):
                break
            rest = _REST.match(text, start + 256) if len(value) == 256 else None
            return start, rest.end() if rest else start + len(value), SECRET
    return None


def _belongs(key: str, label: str | None, between: str, value: str) -> bool:
    between = _CONTINUATIONS.sub(lambda line: f"{line[0][0]} ", between)
    if _CLOSED.search(between):
        return False
    between = _ASIDES.sub("", between)
    others = [word for word in _WORDS.findall(between) if word.lower() not in _FILLERS]
    is_random = len(value) >= 20 and looks_random(value)
    is_password = label == labels.PASSWORD or (not others and _SHORT_PASSWORD.search(key))
    if not is_password and not (len(value) >= 12 and is_secret(label, value)):
        return False
    if not others:  # after a comma it is a default, or only the next in a list
        return "," not in between or key.isupper() or not _WORD_AND_NUMBER.fullmatch(value)
    if label == labels.MATERIAL or not (is_random or label == labels.PASSWORD):
        return False
    own = _OWN_KEY.search(between)
    if own and own[1].lower().endswith(("value", "default")):
        return not any(word.lower() in ("name", "key") for word in others)
    if others[-1].lower() in _NOT_ITS_NAME or labels.describes(others[-1]):
        return False
    if _SENTENCE.match(between):
        return others[0].lower() in ("for", "of") or not _WORD_AND_NUMBER.fullmatch(value)
    is_quoted = between[-1] in QUOTES
    return not (own or "," in between) and (is_quoted or (is_random and label == labels.PASSWORD))


_TRIGGER = rf"{_CUE}(?:[^a-z\r\n]|{_GOES_ON})(?:[^\r\n]|{_GOES_ON})*?(?:{_HINT})"
RULES = (Rule((SECRET,), _TRIGGER, _mentioned),)

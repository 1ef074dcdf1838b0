"""What counts as one value, and which spellings are the same value.

A text is cut into values generously, at sentence punctuation. An argument is never cut or trimmed
in that way: `../notes.txt` is not `notes.txt`. Only ASCII letters fold, so no lookalike does.
"""

import re
from collections.abc import Iterator
from itertools import filterfalse
from string import digits
from unicodedata import normalize
from urllib.parse import unquote

WINDOW = 3  # a longer phrase is known by its overlapping runs of this many words
_LONGEST = 2048  # characters in a value that a result can vouch for
_LONGEST_SPAN = 200  # and in a line or clause of its text

_QUOTES = "'\"`\u2018\u2019\u201c\u201d\xab\xbb"
_OPENING = _QUOTES + "([{<*"
_CLOSING = _QUOTES + ")]}>*.,;:!?\u3002\uff0c"
_MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_GROUPS = (
    r"[A-Za-z]{2}\d\d[ -][A-Za-z\d]{4}(?:[ -](?=[A-Za-z]{0,3}\d)[A-Za-z\d]{4}\b){1,7}"  # an IBAN
    r"(?:[ -](?=[A-Za-z]{0,2}\d)[A-Za-z\d]{1,3}\b)?"  # which ends at its first short group
    r"|\+\d{1,3}(?:[ -]\(?\d{1,4}\)?){2,6}|\d{3}\.\d{3}\.\d{4}"  # a telephone number
    r"|\(?\d{3,4}\)?(?:[ -]\d{3,6}){2,5}"  # a card or account number
)
_GROUPED = re.compile(rf"(?<![^\s{_OPENING}])(?:{_GROUPS})(?![\w@/-]|\.\w)")
_DAY = re.compile(rf"\b{_MONTH} \d\d?\b(?![:.-]\d)|(?<!\S)\d\d? {_MONTH}\b")
_UNGROUPED = str.maketrans("", "", " -().")
_SPACED_DIGITS = re.compile(r"[0-9][ ).-]")
_IBAN = re.compile(r"[A-Za-z]{2}\d\d[A-Za-z\d]{11,30}")
_MAILBOX = r"[\w.+'-]{1,64}@[\w.-]+"
_ADDRESS = re.compile(rf"(?i:mailto:)?({_MAILBOX})|\"?([\w .'-]{{0,80}})\"? ?<({_MAILBOX})>")
_URL = re.compile(r"(?ai:https?://)?([\w-]+(?:\.[\w-]+)+)(?::(?:80|443)|(:\d+))?([/?#]\S*)?")
_FILE_OR_HOST = re.compile(r"(?!www\.)[^/]+\.(?:zip|mov|py|md|sh|rs)")  # a file names no site
_NEEDLESS_ESCAPE = re.compile("%(?:2D|5F|7E)", re.IGNORECASE)
_NEEDLESS_SLASH = re.compile(r"^\./(?=\w)|(?<=\w)/$")
_AMOUNT = re.compile(r"[$\xa3\u20ac]?(\d{1,3}(?:,\d{3})+|\d+)(?:(\.\d*[1-9])0*|\.0+)?\u20ac?")
_SEPARATOR = re.compile(r"[\s,<]")
_SPECIAL = re.compile(r"[\d./\\#@]")
# Where values touch without a space. A path or URL may hold most of these, so it is cut at fewer.
_UNSPACED = "\u3040-\u9fff\uac00-\ud7af"  # Chinese, Japanese and Korean letters
_BREAK = "[|\u2014\u2026\u3001\u3002\u300c\u300d\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f]"
_JOINT = re.compile(rf"{_BREAK}|[,;=(){_UNSPACED}]|:(?!\d)|['\u2019]s$")
_LABEL = re.compile(rf"^(?:\w+[=:]'?|[{_UNSPACED}]+)(?=https?://)")
_PATH_JOINT = re.compile(rf"{_BREAK}|{_LABEL.pattern}|[,;](?=https?://)")
_QUOTED = re.compile(rf"[{_QUOTES}](?<!\w.)([^{_QUOTES}\n]{{1,200}})[{_QUOTES}](?!\w)")
_PROPER_NAME = re.compile(r"[A-Z](?<!\w.)[\w'-]{0,40}(?: [A-Z][\w'-]{0,40}){1,8}(?![\w@]|\.\w)")
# A bare name is a link where chat and mail programs would make it one. Endings that are more
# often a file's (.py, .md, .sh) count only with a path.
_DOT = "[.\u3002\uff0e\uff61]"
_LINK = re.compile(
    rf"://|\b(?:mailto|javascript|data|https?):\S|www{_DOT}"
    rf"|\w{_DOT}(?:[^\W\d]{{2,24}}|\d{{1,3}}\.\d{{1,3}}\.\d{{1,3}})(?::\d{{1,5}})?[/?#\\]",
    re.IGNORECASE,
)
_BARE_HOST = re.compile(
    rf"\w{_DOT}(?:(?!py|md|sh|js|ts|rs|gz|db|rb|cs|go)[a-z]{{2}}|com|net|org|edu|gov|info|biz|app"
    r"|dev|xyz|top|site|online|shop|store|club|link|click|live|tech|cloud|page|pro|example|test"
    r"|xn--[a-z\d-]{1,59})(?![a-z\d]|\.\w)",
    re.IGNORECASE,
)


def normal(value: str) -> str:
    """The one spelling of a whole value."""
    if value.isalpha():
        return _fold(value)
    value = " ".join(value.split())
    if _GROUPED.fullmatch(value):
        value = value.translate(_UNGROUPED)
    if "@" in value and (address := _ADDRESS.fullmatch(value)):
        # A display name is free text, unless it only repeats the address.
        mailbox = _fold(address[1] or address[3])
        if all(word in mailbox for word in _fold(address[2] or "").split()):
            return mailbox
    if " " in value:
        value = value.rstrip(".!? ")
        return " ".join(map(_word, value.split())) if _SPECIAL.search(value) else _fold(value)
    return _word(value)


def _word(word: str) -> str:
    if word.isalpha():
        return _fold(word)
    if "." in word and (url := _URL.fullmatch(word)):
        rest = _NEEDLESS_ESCAPE.sub(lambda escape: unquote(escape[0]), url[3] or "")
        place = _fold(url[1]) + (url[2] or "") + rest.removesuffix("/")
        return "//" + place if url[1] != word and _FILE_OR_HOST.fullmatch(place) else place
    if "/" in word and (bare := _NEEDLESS_SLASH.sub("", word)) != word:
        return _word(bare)
    if word[:1] in "#@" and word[1:2].isalnum():  # a channel, a handle or a ticket
        word = word[1:]
    # Letter case tells paths apart, and codes that mix it with digits.
    if word.islower() or "/" in word or "\\" in word:
        return word
    if word.isupper() or not any(map(str.isdigit, word)) or _IBAN.fullmatch(word):
        return _fold(word)
    return word


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    return to_bytes(text).lower().decode(errors="surrogatepass")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def trim(text: str) -> str:
    """`text` without the punctuation that a sentence puts around a value."""
    text = text.lstrip(_OPENING)
    bare = text.rstrip(_CLOSING)
    is_cut_short = text.startswith(")", len(bare)) and "/" in bare and "(" in bare
    return bare + ")" if is_cut_short and bare.count("(") > bare.count(")") else bare


def _joined(text: str) -> str:
    """`text` with numbers that are written in groups closed up."""
    text = text.replace("\xa0", " ").replace("\u202f", " ")
    if not (_has_digit(text) and _SPACED_DIGITS.search(text)):
        return text
    return _GROUPED.sub(lambda number: number[0].translate(_UNGROUPED), text)


def _has_digit(text: str) -> bool:
    return any(map(text.__contains__, digits))  # many times faster than a pattern


def _tokens(text: str) -> set[str]:
    for mark in ("<", ">", '"', "]("):
        text = text.replace(mark, " ")
    return {token if token.isalpha() else trim(token) for token in set(text.split())}


def words(text: str) -> set[str]:
    """The values in `text` that have no space in them. The 13 of "June 13" is not one."""
    found = _tokens(text := _joined(text))
    if any(len(word) <= 2 and word.isdigit() for word in found):
        found = _tokens(_DAY.sub(" ", text))
    for word in [word for word in filterfalse(str.isalpha, found) if len(word) <= _LONGEST]:
        if amount := _AMOUNT.fullmatch(word):
            found.add(amount[1].replace(",", "") + (amount[2] or ""))
        elif "/" not in word:
            found.update(map(trim, _JOINT.split(word)))
        else:
            found.update(map(trim, _PATH_JOINT.split(word)))
            if "://" in word:  # a fragment is never sent
                found.add(word.partition("#")[0])
    return {normal(word) for word in found if 0 < len(word) <= _LONGEST}


def whole(text: str) -> set[str]:
    return {normal(text)} if len(text) <= _LONGEST else set()


def in_field(text: str) -> set[str]:
    """The values that a record's field supplies: itself, and the addresses and codes in it."""
    found = whole(text)
    if _SEPARATOR.search(text):
        codes = "\n".join(filterfalse(str.isalpha, _joined(text).split()))
        found.update(filter(_is_code, words(codes)))
    return found


def _is_code(word: str) -> bool:
    return not word.isalpha() and (len(word) > 5 or not word.replace(".", "").isdigit())


def in_prose(text: str) -> set[str]:
    """The values that running text supplies: its words, lines, clauses, names and quotations."""
    spans = {*text.splitlines(), *_QUOTED.findall(text), *_PROPER_NAME.findall(text)}
    clauses = text
    for mark in (", ", "; ", ": ", "| ", "\t"):
        clauses = clauses.replace(mark, "\n")
    spans.update(trim(clause.strip().removeprefix("- ")) for clause in clauses.splitlines())
    return words(text) | whole(text) | {normal(s) for s in spans if len(s) <= _LONGEST_SPAN}


def in_request(text: str) -> set[str]:
    """The values that the user's text supplies: those of prose, and any run of its words."""
    found = set()
    # Keyboards and clipboards respell accents and apostrophes, and a model spells them back.
    for spelling in {text, normalize("NFC", text).replace("\u2019", "'")}:
        found |= in_prose(spelling)
        for size in range(2, WINDOW + 1):
            found.update(runs(_joined(spelling).split(), size))
    return found


def runs(sequence: list[str], size: int) -> Iterator[str]:
    for start in range(len(sequence) - size + 1):
        run = " ".join(sequence[start : start + size])
        if " " in (run := trim(run).strip()):
            yield normal(run)


def parts(value: str) -> list[str]:
    """The addresses and names in "a@example.com, Bo <b@example.com>"; else the value itself."""
    listed = re.split("[,;]", value) if "@" in value else []
    addresses = [_ADDRESS.fullmatch(address.strip()) for address in listed]
    if not (addresses and all(addresses)):
        return [normal(value)]
    found = []
    for address in filter(None, addresses):
        both = normal(address[0])
        found += [normal(address[2]), normal(address[3])] if "<" in both else [both]
    return found


def links(text: str) -> list[str]:
    """The links in `text`, each with all that clings to it. An e-mail address is not one."""
    return sorted(
        _LABEL.sub("", word)
        for word in _tokens(text)
        if not word.isalnum()
        and (_LINK.search(word) or _BARE_HOST.search(re.sub(_MAILBOX, " ", word)))
    )

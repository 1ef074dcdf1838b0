"""What counts as one value, and which spellings are the same value.

A text is cut into values generously, at sentence punctuation. An argument is never cut or trimmed
in that way: `../notes.txt` is not `notes.txt`. Only ASCII letters fold, so no lookalike does.
"""

import re
from collections.abc import Iterator

WINDOW = 3  # a longer phrase is known by its overlapping runs of this many words
LONGEST = 2048  # characters in a value that a result can vouch for

_QUOTES = "'\"`\u2018\u2019\u201c\u201d\xab\xbb"
_OPENING = _QUOTES + "([{<*"
_CLOSING = _QUOTES + ")]}>*.,;:!?\u3002\uff0c"
_MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_GROUPS = (
    r"[A-Za-z]{2}\d\d [A-Za-z\d]{4}(?: (?=[A-Za-z]{0,3}\d)[A-Za-z\d]{1,4}\b){2,7}"  # an IBAN
    r"|\+\d{1,3}(?:[ -]\(?\d{1,4}\)?){2,6}"  # a telephone number
    r"|\(?\d{3,4}\)?(?:[ -]\d{3,6}){2,5}"  # a card or account number
)
_GROUPED = re.compile(rf"(?<![^\s{_OPENING}])(?:{_GROUPS})(?![\w@/-]|\.\w)")
_DAY = re.compile(rf"\b{_MONTH} \d\d?\b(?![:.-]\d)|(?<!\S)\d\d? {_MONTH}\b")
_SEPARATORS = str.maketrans("", "", " -()")
_SPACED_DIGITS = re.compile(r"\d[ )-]")
_IBAN = re.compile(r"[A-Za-z]{2}\d\d[A-Za-z\d]{11,30}")
_ADDRESS = re.compile(r"(?i:mailto:)?([\w.+'-]+@[\w.-]+)|[\w .'\"-]*<([\w.+'-]+@[\w.-]+)>")
_URL = re.compile(
    r"(?i:https?://)?([\w-]+(?:\.[\w-]+)+)(?::(?:80|443)|(:\d+))?([/?#]\S*)?", re.ASCII
)
_AMOUNT = re.compile(r"[$\xa3\u20ac]?(\d{1,3}(?:,\d{3})+|\d+)(?:(\.\d*[1-9])0*|\.0+)?\u20ac?")
_BREAK = re.compile(r'[\s<>"]+|\]\(')
_JOINT = re.compile(r"[,;|=()]|:(?!\d)|['\u2019]s$")
_CLAUSE = re.compile(r"[\n\t]|[,;:|] ")
_QUOTED = re.compile(rf"(?<!\w)[{_QUOTES}]([^{_QUOTES}\n]{{1,200}})[{_QUOTES}](?!\w)")
_PROPER_NAME = re.compile(r"\b[A-Z][\w'-]*(?: [A-Z][\w'-]*)+(?![\w@]|\.\w)")
# A bare name is a link where chat and mail programs would make it one. Endings that are more
# often a file's (.py, .md, .sh) count only with a path.
_DOT = "[.\u3002\uff0e\uff61]"
_LINK = re.compile(
    rf"://|^(?:mailto|javascript|data|tel|sms|https?):\S|www{_DOT}|\w{_DOT}(?:[^\W\d]{{2,24}}|\d+"
    rf"\.\d+\.\d+)(?::\d+)?[/?#\\]|^[^@]*\w{_DOT}(?:(?!py|md|sh|js|ts|rs|gz|db|rb|cs|go)[a-z]{{2}}"
    r"|com|net|org|edu|gov|info|biz|app|dev|xyz|top|site|online|shop|store|club|link|click|live"
    r"|tech|cloud|page|pro|example|test|xn--[\w-]+)(?::\d+)?(?![\w@-]|\.\w)(?![^@]*@)",
    re.IGNORECASE,
)


def normal(value: str) -> str:
    """The one spelling of a whole value."""
    if value.isalpha():
        return _fold(value)
    value = " ".join(value.split())
    if _SPACED_DIGITS.search(value) and _GROUPED.fullmatch(value):
        value = value.translate(_SEPARATORS)
    if "@" in value and (address := _ADDRESS.fullmatch(value)):
        return _fold(address[1] or address[2])
    if " " in value:
        return " ".join(map(_word, value.rstrip(".!?").split()))
    return _word(value)


def _word(word: str) -> str:
    if "." in word and (url := _URL.fullmatch(word)):
        return url[1].lower() + (url[2] or "") + (url[3] or "").removesuffix("/")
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
    return text.lstrip(_OPENING).rstrip(_CLOSING)


def _joined(text: str) -> str:
    """`text` with numbers that are written in groups closed up."""
    if not _SPACED_DIGITS.search(text):
        return text
    return _GROUPED.sub(lambda number: number[0].translate(_SEPARATORS), text)


def _tokens(text: str) -> set[str]:
    return set(map(trim, set(_BREAK.split(text))))


def words(text: str) -> set[str]:
    """The values in `text` that have no space in them. The 13 of "June 13" is not one."""
    found = _tokens(_DAY.sub(" ", _joined(text)))
    for word in [word for word in found if not word.isalpha()]:
        if amount := _AMOUNT.fullmatch(word):
            found.add(amount[1].replace(",", "") + (amount[2] or ""))
        elif "/" not in word:
            found.update(map(trim, _JOINT.split(word)))
    return {normal(word) for word in found if 0 < len(word) <= LONGEST}


def in_field(text: str) -> set[str]:
    """The values that a record's field supplies: itself, and the addresses and codes in it."""
    found = {normal(text)} if len(text) <= LONGEST else set()
    if " " in text or "\n" in text or "," in text:
        codes = (word for word in _tokens(_joined(text)) if not word.isalpha())
        found.update(word for word in words(" ".join(codes)) if _is_code(word))
    return found


def _is_code(word: str) -> bool:
    return not word.isalpha() and (len(word) > 5 or not word.replace(".", "").isdigit())


def in_prose(text: str) -> set[str]:
    """The values that running text supplies: its words, lines, clauses, names and quotations."""
    parts = {text, *text.splitlines(), *_QUOTED.findall(text), *_PROPER_NAME.findall(text)}
    parts.update(trim(clause.strip().removeprefix("- ")) for clause in _CLAUSE.split(text))
    return words(text) | {normal(part) for part in parts if len(part) <= LONGEST}


def in_request(text: str) -> set[str]:
    """The values that the user's text supplies: those of prose, and any run of its words."""
    found = in_prose(text)
    for size in range(2, WINDOW + 1):
        found.update(runs(_joined(text).split(), size))
    return found


def runs(parts: list[str], size: int) -> Iterator[str]:
    for start in range(len(parts) - size + 1):
        run = " ".join(parts[start : start + size])
        if " " in (run := trim(run).strip()):
            yield normal(run)


def addresses(value: str) -> list[str]:
    """Each address of a list such as "a@example.com, b@example.com"; else the value itself."""
    parts = [part.strip() for part in re.split("[,;]", value)] if "@" in value else []
    return parts if parts and all(map(_ADDRESS.fullmatch, parts)) else [value]


def links(text: str) -> list[str]:
    """The links in `text`, each with all that clings to it."""
    marked = (word for word in _tokens(text) if not word.isalnum())
    return sorted(word for word in marked if _LINK.search(word[:LONGEST]) or "://" in word)

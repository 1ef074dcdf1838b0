"""Phone, card and social security numbers: by their shape, or by the words around them."""

from __future__ import annotations

import re
from functools import cache, lru_cache

from airlock.masking import labels
from airlock.masking.kinds import CREDIT_CARD, PHONE, US_SSN, Rule, Span, lazy
from airlock.masking.labels import cue
from airlock.masking.view import MASKED, UNSPACED

# A number that is part of a word, an id, a path, a time or a longer number is none of ours.
_LETTER = rf"[^\W{UNSPACED}]"
_OPENS = rf"(?<!{_LETTER})(?<![$€£{MASKED}])(?<!\d[.:])(?<!{_LETTER}-)"
_CLOSES = rf"(?!{_LETTER}|[%{MASKED}]|[.:-]\d)"
_EXTENSION = r"(?P<extension>,? ?(?i:x|ext\.?|extension) ?\d{1,6})?"
_NOT_DIGITS = lazy(r"\D")
_GROUPS = lazy(r"\d+")
_DATE = lazy(
    r"(?:(?:19|20)\d\d([-./ ])[01]?\d\1[0-3]?\d|[0-3]?\d([-./ ])[0-3]?\d\2(?:19|20)\d\d)(?!\d)"
)


def _digits(text: str) -> str:
    return text if text.isdigit() else _NOT_DIGITS.sub("", text)


def _names_a_thing(text: str, start: int) -> bool:
    return cue(text, start) == (labels.THING, 0)


# Cards

_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_ISSUED = lazy(
    r"(?:4\d|5[0-8]|2[2-7]|35|6[0-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?P<rare>4\d{12}|[46]\d{18})"
)
_CARD = lazy(
    rf"{_OPENS}(?<!\w/)(?:\d{{13,19}}|\d{{4}}([ .-])(?:\d{{6}}\1\d{{4,5}}|\d{{4}}\1\d{{4}}\1"
    rf"\d{{3,4}}(?P<more>\1\d{{3}}(?!\d))?)){_CLOSES}"
)
_AFTER_A_WORD = lazy(r"[A-Za-z:] ")
_TABLE = lazy(r"(?<!\w)\d{4}(?: \d{4}(?!\w))+")
_GROUP_BESIDE = lazy(r"\d{4} \d{2,4}(?![\w/.:-]| \d{4})")


def _passes_luhn(digits: str) -> bool:
    data = digits.encode()
    total = sum(data[-1::-2]) + sum(data[-2::-2].translate(_DOUBLED)) - ord("0") * len(data)
    return total % 10 == 0 and len(set(data)) > 1


def _is_card(digits: str) -> bool:
    return _passes_luhn(digits) and _ISSUED.fullmatch(digits) is not None


def _card(text: str, start: int, _: int) -> Span | None:
    if not (match := _CARD.match(text, start)):
        return None
    end = match.end()
    if match["more"] and not _is_card(_digits(match[0])):  # its security code, then
        end = match.start("more")
    digits = _digits(text[start:end])
    if not _passes_luhn(digits) or not (issued := _ISSUED.fullmatch(digits)):
        return None
    if match[1]:
        return None if _is_in_a_table(text, start, end) else (start, end, CREDIT_CARD)
    # One in ten long ids passes the check digit, so bare digits must not look like an id.
    in_prose = start == 0 or _AFTER_A_WORD.match(text, max(0, start - 2), start)
    if (issued["rare"] and not in_prose) or cue(text, start) in ((labels.ID, 0), (labels.THING, 0)):
        return None
    return start, end, CREDIT_CARD


def _is_in_a_table(text: str, start: int, end: int) -> bool:
    """Whether more groups of four stand beside these, other than a year or another card,
    or a group on each side, as in a parcel's number."""
    sides = text[max(0, start - 20) : start + 4][::-1], text[end - 4 : end + 20]
    for side, step in zip(sides, (-1, 1), strict=True):
        run = _TABLE.match(side)
        beside = _digits(run[0])[4:][::step] if run else ""
        if len(beside) > 4 and not _is_card(beside):
            return True
    return all(_GROUP_BESIDE.match(side) for side in sides)


# Social security numbers

_SSN = lazy(rf"{_OPENS}(?!000|666|9)\d{{3}}-(?!00)\d\d-(?!0000)\d{{4}}{_CLOSES}")
_CUED_SSN = lazy(r"\d{3}([ .-]?)\d\d\1\d{4}")


def _ssn(text: str, start: int, _: int) -> Span | None:
    match = _SSN.match(text, start)
    return (start, match.end(), US_SSN) if match and not _names_a_thing(text, start) else None


# Phones

_INTERNATIONAL = lazy(
    rf"(?<!{_LETTER})(?:\(\+\d{{1,3}}\)|\+ ?\d{{1,15}}|00\d{{1,3}}(?=[ -]))"
    rf"(?:(?:[ ./-]|[ -]?\(\d{{1,5}}\)[ -]?| - )?\d{{1,12}}+){{0,7}}{_EXTENSION}{_CLOSES}"
)
_NATIONAL_SHAPES = (
    r"(?:(?:1|001)[ .-]?)?\(\d{3}\)[ .-]?\d{3}[ .-]?\d{4}",  # North America
    r"(?:(?:1|001)[ .-])?(?:\d{3}-\d{3}-|\d{3}\.\d{3}\.|\d{3}[ /]\d{3}[ -])\d{4}",
    r"(?:8 ?)?\(\d{2,5}\) ?\d{3,5}[ -]?\d{2,4}(?:[ -]\d\d)?",  # an area code in brackets
    r"0[1-9](?:(?: \d\d){4}|(?:\.\d\d){4}|(?:-\d\d){4})",  # pairs, as in France
    r"0[1-9]\d{0,3}(?:[ /-]| / )(?:\d{2,4}(?:[ -]\d{2,4}){1,3}|\d{6,8})",  # a trunk prefix
    r"1[3-9]\d[ -]\d{4}[ -]\d{4}",  # Chinese mobiles
)
_NATIONAL = lazy(rf"{_OPENS}(?P<number>{'|'.join(_NATIONAL_SHAPES)}){_EXTENSION}{_CLOSES}(?!:\w)")
# A decimal, a coordinate or millions, whereas WHOIS writes +1.4155550134.
_SIGNED_AMOUNT = lazy(r"\+(?:\d{4,}\.\d+|\d+\.\d{1,7}|\d{1,3}\.\d{3}\.\d{3})")
_NORTH_AMERICAN = lazy(r"(?:1|001)?[2-9]\d{9}")
_AMONG_NUMBERS = lazy(r" +\d{1,5}(?![\w./:-])")


@cache
def _lengths(prefix: str) -> frozenset[int]:
    """How many digits can follow this country code. Empty if it is none."""
    import phonenumbers

    code = int(prefix)
    regions = phonenumbers.region_codes_for_country_code(code)
    plans = [
        phonenumbers.PhoneMetadata.metadata_for_region_or_calling_code(code, region)
        for region in regions[:1]
    ]
    return frozenset(
        length
        for plan in plans
        if plan and plan.general_desc
        for length in plan.general_desc.possible_length
    )


def _is_possible(digits: str) -> bool:
    for size in (1, 2, 3):
        if len(digits) >= 8 and digits[0] != "0" and (lengths := _lengths(digits[:size])):
            rest = digits[size:]  # people write the trunk prefix too: +44 (0)20 ...
            return len(rest) in lengths or len(rest.removeprefix("0")) in lengths
    return False


@lru_cache(maxsize=256)
def _is_assigned(digits: str) -> bool:
    import phonenumbers

    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(f"+{digits}"))
    except phonenumbers.NumberParseException:
        return False


def _international(text: str, start: int, _: int) -> Span | None:
    if text[start] == "(" and ")" not in text[start : start + 6]:  # around the whole number
        start += 1
    if not (match := _INTERNATIONAL.match(text, start)):
        return None
    end = match.end()
    number = text[start : match.start("extension") if match["extension"] else end]
    dialled = number.startswith("00")
    # What follows after a space may be another number.
    while not _is_possible(digits := _digits(number)[2 * dialled :]):
        number, space, _rest = number.rpartition(" ")
        if not space:
            return None
        end = start + len(number)
    groups = len(_GROUPS.findall(number))
    if _SIGNED_AMOUNT.fullmatch(number):
        return None
    signed = groups <= 2 and ("." in number or (groups == 1 and len(digits) < 11))
    if _DATE.match(number.lstrip("+ ")) or ((signed or dialled) and not _is_assigned(digits)):
        return None
    if (dialled or number[1] == " ") and (groups < 3 or _is_among_numbers(text, start, end)):
        return None
    return start, end, PHONE


def _is_among_numbers(text: str, start: int, end: int) -> bool:
    before = text[max(0, start - 12) : start][::-1]
    return bool(_AMONG_NUMBERS.match(before) or _AMONG_NUMBERS.match(text[end : end + 12]))


def _national(text: str, start: int, _: int) -> Span | None:
    if text.startswith(("1 ", "8 "), start) and not _NATIONAL.match(text, start):
        start += 2  # that was the end of something else, and no prefix
    if not (match := _NATIONAL.match(text, start)):
        return None
    number, end = match["number"], match.end()
    digits = _digits(number)
    if "(" in number:
        is_year = number[:3] in ("(19", "(20") and number[5] == ")"
        return (start, end, PHONE) if 9 <= len(digits) <= 13 and not is_year else None
    if not _NORTH_AMERICAN.fullmatch(digits):
        groups = _GROUPS.findall(number)
        counts_up = len(groups) == 5 and groups == sorted(groups) and groups[-1] < "50"
        longest = 12 if len(groups) == 2 and digits.startswith("01") else 11  # German mobiles
        if not 10 <= len(digits) <= longest or _DATE.match(number) or counts_up:
            return None
        if digits[0] != "0" and len(digits) == 10 and number.count("-") != 2:
            return None
    spaced = " " in number and "-" not in number
    if (spaced and _is_among_numbers(text, start, end)) or _names_a_thing(text, start):
        return None
    return None if text[start - 1 : start] == "/" and spaced else (start, end, PHONE)


# Any of the three, in any shape, where the words around it say so

_NUMBER = lazy(
    rf"(?<![$€£+{MASKED}])(?<![0-9_])(?<![A-Za-z])(?<!\d[ .:-])(?<!\w-)"
    r"(?P<number>(?:\+ ?)?(?:\(\+?\d{1,5}\)[ .-]?)?\d{1,19}+"
    r"(?:(?:[ ./-]| ?\(\d{1,5}\) ?| [/-] )\d{1,12}+){0,7})"
    rf"{_EXTENSION}{_CLOSES}"
)
_QUANTITY = lazy(
    r"0\..*|[\d.]+ [/-] [\d.]+|\d+\.\d+(?:-[\d.]+)?|"  # decimals, ratios and ranges
    r"\d{1,3}(?:\.\d{1,3}){3}|\d{1,3}(?:[ .]\d{3})*[ .]000|"  # IP addresses and round thousands
    r"\d(?:[ .]\d{3})+|(?:19|20)\d\d-(?:19|20)\d\d"  # millions and years
)
_TIMESTAMP = lazy(r"1[2-9]\d{8}(?:\d{3})?|(?:19|20)\d\d[01]\d[0-3]\d(?:\d{6})?")
_UNIT = lazy(r" ?(?i:bytes|[kmg]i?b|[mnµ]s|sec|seconds|times|rows|items|users|usd|eur|[€$£])\b")
_LABEL_AFTER = lazy(r"(?: \(?|-|\()(?i:office|fax|mobile|cell|phone|home|work)\b(?! ?[:=\w])")


def _cued(text: str, start: int, _: int) -> Span | None:
    if not (match := _NUMBER.match(text, start)):
        return None
    found = _labelled(match, *cue(text, start))
    if not found and _LABEL_AFTER.match(text, match.end()):
        is_bare = match["number"].isdigit()
        found = _labelled(match, *((labels.PLACE, 0) if is_bare else (labels.PHONE, 1)))
    return None if found and found[2] == PHONE and _UNIT.match(text, found[1]) else found


def kind_of_number(value: str, label: str | None) -> str | None:
    """What `value` is, if it is one number that its key or heading identifies."""
    found = (match := _NUMBER.fullmatch(value)) and _labelled(match, label, 0)
    return found[2] if found and found[1] == len(value) else None


def _labelled(match: re.Match[str], label: str | None, distance: int) -> Span | None:
    """What follows after a space may be another number."""
    number, (start, end) = match["number"], match.span()
    if label == labels.SSN:
        ssn = _CUED_SSN.fullmatch(number[:11].rstrip())
        return (start, start + ssn.end(), US_SSN) if ssn and (ssn[1] or distance < 2) else None
    if label == labels.CARD and not _DATE.match(number):
        while len(digits := _digits(number)) >= 12:
            if len(digits) <= 19 and _passes_luhn(digits) and not _TIMESTAMP.fullmatch(number):
                return start, start + len(number), CREDIT_CARD
            number = number.rpartition(" ")[0]
    elif label in (labels.PHONE, labels.PLACE, labels.CALL) and not _DATE.match(number):
        while (size := len(_digits(number))) > 15 and " " in number:
            number = number.rpartition(" ")[0]
            end = start + len(number)
        if 7 <= size <= 15 and _is_phone(number, size, label, distance):
            return start, end, PHONE
    return None


def _is_phone(number: str, size: int, label: str | None, distance: int) -> bool:
    if label == labels.PHONE and distance == 0:
        return True
    if label == labels.PLACE and distance and (distance > 1 or size < 10):
        return False
    if number.isdigit():
        shortest = 7 if label == labels.PHONE else 9
        return distance < 2 and shortest <= size <= 12 and not _TIMESTAMP.fullmatch(number)
    return not _QUANTITY.fullmatch(number)


def _any_of(cues: list[str]) -> str:
    """For RE2: these words, also as the last part of a name."""
    short = [word for word in cues if len(word) <= 4 and word.isascii()]
    capital = "|".join(f"{word[0].upper()}(?i:{word[1:]})" for word in short)
    rest = "|".join(word for word in cues if word not in short)
    unspaced = "|".join(word for word in cues if word[0] >= UNSPACED[0])
    whole = rf"(?:\b|_)(?:{'|'.join(short)})|{capital}|(?i:{rest})"
    return f"(?:{whole})(?:[^a-z]|$)|{unspaced}"


def _national_trigger(shape: str) -> str:
    if shape.startswith("0"):  # by its ten digits, or the date in each line of a log would be a hit
        return r"\b0[1-9](?:[ ./-]{0,3}\d){8}"
    return shape if r"\(" in shape else rf"\b{shape}"


RULES = (
    Rule(
        (CREDIT_CARD,),
        r"\b[2-6]\d{3}(?:\d{9,15}\b|[ .-]\d{4}[ .-]\d{4}[ .-]\d{3,4}\b|[ -]\d{6}[ -]\d{4,5}\b)",
        _card,
    ),
    Rule((US_SSN,), r"\b\d{3}-\d\d-\d{4}\b", _ssn),
    Rule(
        (PHONE,),
        r"(?:\(?\+ ?[1-9]|\b00[1-9]\d{0,2}[ -]\(?\d)(?:[ ()./-]{0,3}\d){6}",
        _international,
    ),
    Rule((PHONE,), "|".join(map(_national_trigger, _NATIONAL_SHAPES)), _national),
    Rule(
        (PHONE, CREDIT_CARD, US_SSN),
        r"(?:\+ ?)?(?:\(\+?)?\d(?:(?:[ ./-]| ?\(|\)[ .-]?| [/-] )?\d){6,}",
        _cued,
        near=_any_of([*labels.NUMBER_CUES, *labels.OWN_NUMBERS]),
    ),
)

"""Opening hours such as `Mon-Fri 09:00-17:00 Europe/Paris`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from functools import lru_cache

from airlock.core.errors import SetupError
from airlock.core.spelling import did_you_mean

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_FORM = r"(?P<days>\D*)(?:(?P<opens>\d\d?:\d\d) ?- ?(?P<closes>\d\d?:\d\d) ?(?P<zone>\S+)?)?"
_MIDNIGHT = 24 * 60


@dataclass(frozen=True)
class Hours:
    """From `opens` up to but not including `closes`. A night shift belongs to its first day."""

    text: str
    days: frozenset[int] = field(repr=False)
    opens: int = field(repr=False)
    closes: int = field(repr=False)
    zone: tzinfo | None = field(repr=False)

    def include(self, now: float) -> bool:
        local = datetime.fromtimestamp(now, self.zone)
        day, minute = local.weekday(), local.hour * 60 + local.minute
        if self.opens < self.closes:
            return day in self.days and self.opens <= minute < self.closes
        if minute >= self.opens:
            return day in self.days
        return minute < self.closes and (day - 1) % 7 in self.days


@lru_cache(maxsize=1024)
def to_hours(text: str) -> Hours:
    """Days, times and a zone; the days or the rest may be left out. The default zone is local."""
    found = re.fullmatch(_FORM, " ".join(str(text).split()).replace("\N{EN DASH}", "-"))
    if not found or not found[0]:
        raise SetupError(f"{text!r} is not in the form 'Mon-Fri 09:00-17:00 Europe/Paris'.")
    opens, closes = _minutes(found["opens"] or "0:00"), _minutes(found["closes"] or "24:00")
    if opens in (closes, _MIDNIGHT):
        raise SetupError(f"{text!r} opens when it closes. For the whole day write 00:00-24:00.")
    if closes < opens <= _MIDNIGHT // 2 and len(found["closes"]) == len("5:00"):
        raise SetupError(f"{text!r} runs through the night. Use 24-hour times: 17:00 or 05:00.")
    return Hours(text, _days(found["days"]), opens, closes, _zone(found["zone"]))


def _minutes(time: str) -> int:
    hour, minute = map(int, time.split(":"))
    if minute > 59 or hour * 60 + minute > _MIDNIGHT:
        raise SetupError(f"{time!r} is not a time of day.")
    return hour * 60 + minute


def _days(text: str) -> frozenset[int]:
    days: set[int] = set()
    for span in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split() or ["mon-sun"]:
        first, dash, last = span.partition("-")
        start, end = _day(first), _day(last if dash else first)
        days.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    return frozenset(days)


def _day(word: str) -> int:
    for number, day in enumerate(_DAYS):
        if len(word) >= 3 and day.startswith(word.lower()):
            return number
    advice = did_you_mean(word, [name.title() for day in _DAYS for name in (day, day[:3])])
    raise SetupError(f"{word!r} is not a day of the week.{advice}")


def _zone(name: str | None) -> tzinfo | None:
    if name is None:
        return None
    from zoneinfo import ZoneInfo, available_timezones

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = {zone.lower(): zone for zone in available_timezones()}
    if name.lower() not in zones:
        raise SetupError(f"{name!r} is not a time zone.{did_you_mean(name, zones.values())}")
    return ZoneInfo(zones[name.lower()])

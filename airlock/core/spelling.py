"""Nearest spellings, for messages to people and to models."""

from collections.abc import Iterable, Sequence

from airlock.core.errors import SetupError

_LONGEST_WORD = 200


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most probably stands for, if any is close."""
    from difflib import get_close_matches

    by_folded = {choice.casefold(): choice for choice in choices}
    found = get_close_matches(word[:_LONGEST_WORD].casefold(), by_folded, n=1)
    return by_folded[found[0]] if found else None


def slip_for(word: str, names: Iterable[str]) -> str | None:
    """The name that `word` misses by only a letter or two."""
    letters = set(word)
    alike = [
        name
        for name in names
        if name[:1] == word[:1] and abs(len(name) - len(word)) + len(letters ^ set(name)) < 3
    ]
    return nearest(word, alike)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing."""
    found = nearest(word, choices)
    return f" Did you mean {found!r}?" if found else ""


def choose(what: str, word: object, choices: Sequence[str]) -> str:
    """`word` as one of the lower-case `choices`, whatever its letter case."""
    if isinstance(word, str) and word.lower() in choices:
        return word.lower()
    advice = did_you_mean(str(word), choices)
    raise SetupError(f"{what} must be one of {', '.join(choices)}, not {word!r}.{advice}")

"""Text that is not plainly a set of labels: numbers, dates, booleans, and one label spelt in two ways."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

_LABELS_INSPECTED = 1000

# Patterns are compiled on first use, so that a fit without text does not wait for them.
_NUMBER = r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*"
_SIGN = "[-+\N{MINUS SIGN}\N{EN DASH}]"
_SEPARATOR = "[.,'\N{RIGHT SINGLE QUOTATION MARK}\N{ARABIC DECIMAL SEPARATOR}\N{ARABIC THOUSANDS SEPARATOR}\\s]"
_CURRENCY = "(?:[A-Z]{0,2}[$]|[£¥\u20a0-\u20bf]|USD|EUR|GBP|CHF|JPY|kr[.]?)"  # the range is Unicode's currency symbols
_FORMATTED_NUMBER = rf"""(?x)
    ['(]? {_SIGN}? (?:{_CURRENCY}\s?)? [(]? {_SIGN}?    # a spreadsheet's text mark; (12) is an accountant's -12
    [.,]? \d+ (?:{_SEPARATOR}\d+)* [.]? (?:[eE]{_SIGN}?\d+)?
    (?:\s?(?:%|{_CURRENCY}))? [-)]?
"""
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[.]?"
_DATE = rf"""(?xi)
    (?: \d{{4}} [-/.] \d\d? [-/.] \d\d?                         # 2020-01-31
      | \d\d? [-/.] \d\d? [-/.] \d{{4}}                         # 31.01.2020
      | \d\d? / \d\d? / \d\d | \d\d - \d\d - \d\d               # 1/31/20
      | \d\d? [-/.\s]* {_MONTH} [-/,\s]* \d\d (?:\d\d)?         # 31 Jan 2020
      | {_MONTH} \s \d\d? (?:st|nd|rd|th)? ,? \s \d{{4}}        # January 31, 2020
    ) (?: (?:T|,?\s+) \d\d? : \d\d .* )?
    | \d\d? : \d\d : \d\d (?:[.]\d+)?                           # a time alone
"""
_STANDS_FOR_MISSING = r"|-+|[.?\N{EN DASH}\N{EM DASH}]|n[./]?a[.]?|<na>|nan|nat|null|missing|#.+[!?]|#n/a"
_INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"))


def misread_as_text(labels: Sequence[Any], dates: bool = True) -> str | None:
    """Says what most of these distinct labels really are, if numbers, booleans or `dates`, and what to do."""
    texts = [str(label).strip() for label in labels[:_LABELS_INSPECTED]]
    markers = [text for text in texts if re.fullmatch(_STANDS_FOR_MISSING, text.lower())]
    texts = [text for text in texts if text not in markers]
    # Without a marker, true and false are harmless as labels.
    if markers and texts and all(text.lower() in ("true", "false") for text in texts):
        return (
            f"booleans as text, because of values such as {markers[0]!r}. Convert it to booleans (CSV readers have "
            "an option for missing-value markers, such as null_values in polars)."
        )
    like_dates = [text for text in texts if re.fullmatch(_DATE, text)]
    if 2 * len(like_dates) > len(texts):
        advice = f"dates as text, such as {like_dates[0]!r}. Parse them, and use a number such as days since a start."
        return advice if dates else None
    if 2 * sum(bool(re.fullmatch(_FORMATTED_NUMBER, text)) for text in texts) <= len(texts):
        return None
    stray = next((label for label in labels if not re.fullmatch(_NUMBER, str(label))), None)
    if stray is None:
        return f"numbers as text, such as {labels[0]!r}. Convert it to numbers."
    return (
        f"numbers as text, because of values such as {stray!r}. Convert it to numbers (CSV readers have options "
        "for missing-value markers, decimal commas and thousands separators)."
    )


def printable(text: str) -> str:
    """Keeps line breaks and terminal escapes in users' names from acting as such."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def as_it_looks(label: str) -> str:
    """Removes what a reader cannot see: outer and repeated spaces, and the way that an accent is encoded."""
    visible = label if label.isascii() else unicodedata.normalize("NFC", label).translate(_INVISIBLE)
    return " ".join(visible.split())


def without_case_or_spaces(label: str) -> str:
    """Also turns full-width letters into ordinary ones."""
    return unicodedata.normalize("NFKC", as_it_looks(label)).replace(" ", "").casefold()


def two_spellings(labels: Iterable[Any], simplify: Callable[[str], str]) -> tuple[str, str] | None:
    """Finds two of these distinct labels that `simplify` makes equal."""
    first_spelling: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str):
            first = first_spelling.setdefault(simplify(label), label)
            if first != label:
                return first, label
    return None

"""`Summary`: a fit's table, as text and as HTML."""

import html
import itertools
import textwrap
from dataclasses import dataclass

from glmjax.tables.text import printable

_NOTE_WIDTH = 88
_LABEL_WIDTH = 15
_GAP_BETWEEN_FACTS = 4


@dataclass(frozen=True, repr=False)
class Summary:
    """What `Fit.summary` returns. Print it, or leave it last in a notebook cell.

    Every figure in it is text. For numbers, use `Fit.params`, `Fit.conf_int` and the like.

    Attributes:
        title: The formula or the response, with any offset and exposure.
        facts: A label and a value for each figure of the whole fit.
        header: The headings of the coefficients' table.
        tables: The rows of cells under each component's heading, or under "" for a scalar family.
        notes: What went wrong, and why a figure is missing.
    """

    title: str
    facts: list[tuple[str, str]]
    header: list[str]
    tables: dict[str, list[list[str]]]
    notes: list[str]

    def __repr__(self) -> str:
        lines = [printable(self.title), "", *self._fact_lines(), *self._table_lines()]
        for note in self.notes:
            lines += ["", textwrap.fill(printable(note), _NOTE_WIDTH)]
        return "\n".join(lines)

    def _fact_lines(self) -> list[str]:
        """The facts, in two columns."""
        facts = [f"{label + ':':<{_LABEL_WIDTH}} {printable(value)}" for label, value in self.facts]
        half = (len(facts) + 1) // 2
        width = max(map(len, facts[:half])) + _GAP_BETWEEN_FACTS
        pairs = itertools.zip_longest(facts[:half], facts[half:], fillvalue="")
        return [(left.ljust(width) + right).rstrip() for left, right in pairs]

    def _table_lines(self) -> list[str]:
        """The tables, with the same widths in each."""
        tables = {
            heading: [self.header, *([printable(name), *cells] for name, *cells in rows)]
            for heading, rows in self.tables.items()
        }
        every_row = [row for rows in tables.values() for row in rows]
        name_width, *cell_widths = (max(map(len, column)) for column in zip(*every_row, strict=True))
        lines = []
        for heading, rows in tables.items():
            lines += ["", printable(heading)] if heading else [""]
            for name, *cells in rows:
                lines.append("  ".join([name.ljust(name_width), *map(str.rjust, cells, cell_widths)]).rstrip())
        return lines

    def _repr_html_(self) -> str:
        facts = "".join(_html_row(list(fact)) for fact in self.facts)
        parts = [f"<p><b>{html.escape(self.title)}</b></p>", f"<table>{facts}</table>"]
        for heading, rows in self.tables.items():
            header = _html_row([heading, *self.header[1:]], tag="th")
            parts.append(f"<table>{header}{''.join(map(_html_row, rows))}</table>")
        parts += [f"<p>{html.escape(note)}</p>" for note in self.notes]
        # These classes keep a notebook from reading dollar signs in names as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_row(cells: list[str], tag: str = "td") -> str:
    name, *values = map(html.escape, cells)
    tagged = "".join(f"<{tag}>{value}</{tag}>" for value in values)
    return f'<tr><th style="text-align:left">{name}</th>{tagged}</tr>'

"""Tables as text, Markdown, LaTeX and CSV, in which a user's text stays text."""

import dataclasses
import html
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tvjax._core.files import PathLike, replacing
from tvjax.study.statistics import Estimate

FORMULA = re.compile(r"((?<!\\)\$(?:\\.|[^$\\])+\$)")
_WIDTH = 120
"""A printed table goes on below once it is this wide."""
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
"""The letters that LaTeX has a command for. pdfLaTeX stops at the bare character."""


def _greek_command(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return f"$\\{name.title() if letter.isupper() else name.lower()}$"


_LATEX = str.maketrans(
    {mark: "\\" + mark for mark in "#$%&_{}"}
    | {mark: "{" + mark + "}" for mark in "[*`"}  # After a row's end, or in a ligature.
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {letter: _greek_command(letter) for letter in _GREEK}
)


class Formatted(NamedTuple):
    """An estimate to be written with these formats, in place of the usual three digits."""

    estimate: Estimate
    mean_format: str
    margin_format: str

    def __str__(self) -> str:
        mean, margin, _ = self.estimate
        if not self.estimate.resolved:
            return str(self.estimate)
        spread = "" if np.isnan(margin) else f" ± {margin:{self.margin_format}}"
        return f"{mean:{self.mean_format}}{spread}"


Cell = str | Estimate | Formatted


@dataclasses.dataclass(frozen=True)
class Table:
    """Each tracker's cells by column, and notes to go below them."""

    rows: Mapping[str, Mapping[str, Cell]]
    notes: Sequence[str]

    def __str__(self) -> str:
        head, *rows = self._cells(str, str)
        frame = pd.DataFrame(rows, columns=["", *head[1:]]).set_index("").rename_axis(None)
        return "\n".join([frame.to_string(line_width=_WIDTH), *self.notes])

    def markdown(self, math: bool) -> str:
        # A bar would end the cell, even inside a formula.
        text = _outside_math(_markdown_text, math, lambda span: re.sub(r"\\?\|", _as_vert, span))
        head, *rows = self._cells(text, lambda number: html.escape(str(number)))
        rule = [":--", *["--:"] * (len(head) - 1)]
        lines = [f"| {' | '.join(row)} |" for row in (head, rule, *rows)]
        return "\n".join([*lines, "", " ".join(self._notes(text)), ""])

    def latex(self, math: bool) -> str:
        text = _outside_math(_latex_text, math, str)
        cells = self._cells(text, _latex_number)
        head, *rows = (" & ".join(row) + r" \\" for row in cells)
        begin = r"\begin{tabular}{l" + "r" * (len(cells[0]) - 1) + "}"
        lines = [begin, r"\hline", head, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        return "\n".join([*(f"% {note}" for note in self._notes(text)), *lines, ""])

    def _notes(self, text: Callable[[str], str]) -> list[str]:
        """Each label is taken alone, so that no formula runs from one into the next."""
        labels = "|".join(map(re.escape, sorted(self.rows, key=len, reverse=True)))
        return ["".join(map(text, re.split(f"({labels})", note))) for note in self.notes]

    def _cells(self, text: Callable[[str], str], number: Callable[[Any], str]) -> list[list[str]]:
        head = ["tracker", *next(iter(self.rows.values()))]
        rows: list[Any] = [head, *([label, *row.values()] for label, row in self.rows.items())]
        return [[text(c) if isinstance(c, str) else number(c) for c in row] for row in rows]


def _outside_math(
    escape: Callable[[str], str], math: bool, formula: Callable[[str], str]
) -> Callable[[str], str]:
    """Escapes text on one line. With `math`, each span between two dollars is a `formula`."""

    def text(label: str) -> str:
        label = re.sub(r"\s+", " ", label)
        parts = FORMULA.split(label) if math else [label]
        parts[::2] = (part.replace(r"\$", "$") if math else part for part in parts[::2])
        return "".join((formula if i % 2 else escape)(part) for i, part in enumerate(parts))

    return text


def _as_vert(bar: re.Match[str]) -> str:
    return r"\vert " if bar[0] == "|" else r"\Vert "


def _markdown_text(text: str) -> str:
    marked = re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", text)
    return html.escape(marked, quote=False)


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX))


def _latex_number(cell: Estimate | Formatted) -> str:
    text = str(cell).removesuffix(" (unresolved)")
    if text == "undefined":
        return text
    if isinstance(cell, Estimate) and (parts := re.fullmatch(r"(\S+)e(\S+) ± [\d.]+e\S+", text)):
        # One exponent serves both. A margin that would round to 0 shows as the last digit.
        margin = max(float(cell.margin) / 10.0 ** int(parts[2]), 0.01 * bool(cell.margin))
        text = f"({parts[1]} ± {margin:.2f})e{parts[2]}"
    text = re.sub(r"e([+-]\d+)", lambda power: rf" \times 10^{{{int(power[1])}}}", text)
    return "${}$".format(text.replace("±", r"\pm").replace("inf", r"\infty"))


def write_text(text: str, path: PathLike | None) -> str:
    """Write `text` to `path` if there is one, and return it."""
    if path is not None:
        with replacing(path) as file:
            file.write(text.encode())
    return text

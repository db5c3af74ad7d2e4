"""What the results of `compare` and `sweep` share: their tables and files."""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import pandas as pd

from tvjax._core.files import PathLike
from tvjax.data.writing import write_csv
from tvjax.study.tables import Table, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Report(abc.ABC):
    """A result with tables and figures. Printing it gives its table."""

    @abc.abstractmethod
    def summary(self) -> pd.DataFrame: ...

    @abc.abstractmethod
    def to_frame(self) -> pd.DataFrame: ...

    @abc.abstractmethod
    def _table(self, metrics: Sequence[str]) -> Table: ...

    @abc.abstractmethod
    def _figures(self, title: str, math: bool) -> "dict[str, Figure]":
        """A figure for each metric."""

    def to_markdown(
        self, path: PathLike | None = None, *, metrics: Sequence[str] = (), math: bool = False
    ) -> str:
        """The printed table in Markdown, with every label escaped.

        Args:
            path: A file to write it to.
            metrics: The metrics to show, in place of all that is printed.
            math: Whether to leave what stands between two dollar signs as mathematics.

        Returns:
            The table, followed by its notes.
        """
        return write_text(self._table(_listed(metrics)).markdown(math), path)

    def to_latex(
        self, path: PathLike | None = None, *, metrics: Sequence[str] = (), math: bool = False
    ) -> str:
        """The printed table in LaTeX, with every label escaped.

        Args:
            path: A file to write it to.
            metrics: The metrics to show, in place of all that is printed.
            math: Whether to leave what stands between two dollar signs as mathematics.

        Returns:
            A `tabular` that needs no package, with the table's notes as comments above it.
        """
        return write_text(self._table(_listed(metrics)).latex(math), path)

    def to_csv(self, path: PathLike) -> None:
        """Write `to_frame()` to a file, such that a spreadsheet reads every label as text.

        Args:
            path: The CSV file.
        """
        write_csv(self.to_frame(), path)

    def save(self, folder: PathLike, title: str = "", *, math: bool = False) -> None:
        """Write the tables, and a figure for each metric as PDF and PNG.

        The tables are `table.tex`, `table.md`, `summary.csv` and, from `to_frame()`, `gaps.csv`.
        The gap's figure is called `gaps`, and the others have their metrics' names.

        Args:
            folder: The folder, which is made if need be.
            title: The figures' title.
            math: As in `to_latex`, for the figures too.
        """
        from tvjax.study import plots  # Matplotlib takes half a second to import.

        (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
        self.to_latex(folder / "table.tex", math=math)
        self.to_markdown(folder / "table.md", math=math)
        self.to_csv(folder / "gaps.csv")
        write_csv(self.summary().reset_index(), folder / "summary.csv")
        for metric, figure in self._figures(title, math).items():
            plots.save(figure, folder, "gaps" if metric == "gap" else quote(metric, safe=" "))

    def __repr__(self) -> str:
        return str(self._table(()))


def _listed(metrics: Sequence[str]) -> Sequence[str]:
    return [metrics] if isinstance(metrics, str) else metrics

"""Where a forecast stands, on disk, and whether a table can go on from there."""

import dataclasses
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from tvjax._core.files import read_archive
from tvjax.drivers.checkpoint import FORMAT_VERSION, load, save
from tvjax.forecasting.settings import Settings
from tvjax.problems._forecaster.panel import Panel
from tvjax.problems._regular import grid_rows
from tvjax.trackers.adaptive import Adaptive, AdaptiveState

FILE = "forecasts.npz"
_VERSION = 2


@dataclasses.dataclass
class Checkpoint:
    """A forecast part of the way through its table.

    Attributes:
        settings: Those of the first run.
        names: Those of the series.
        index: The stamps of the last run's table.
        panel: Its values.
        settled: Its rows that may no longer change. Later ones may have been partial.
        issued: For each slot of the panel, its forecast if that is made and settled, or NaN.
        history: The coefficients after each round so far, all of which read settled rows alone.
        state: The tracker's state after these rounds, if there are any.
    """

    settings: Settings
    names: pd.Index
    index: pd.Index
    panel: Panel
    settled: int
    issued: np.ndarray
    history: np.ndarray
    state: AdaptiveState | None

    def save(self, folder: Path) -> None:
        """Write one file, which a kill leaves as it was."""
        zoned = getattr(self.index, "tz", None) is not None
        about = {
            "version": _VERSION,
            "settings": self.settings._asdict(),
            "names": list(map(str, self.names)),
            "zoned": zoned,
            "settled": self.settled,
        }
        tree = {
            "about": np.frombuffer(json.dumps(about).encode(), np.uint8),
            "stamps": (self.index.tz_convert(None) if zoned else self.index).to_numpy(),
            **self.panel._asdict(),
            "forecasts": self.issued,
            "history": self.history,
            "state": self.state,
        }
        save(folder / FILE, tree)

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        """Read what `save` wrote, in this release or an earlier one."""
        path = folder / FILE
        with path.open("rb") as file:  # Loading needs the sizes, which only the file knows.
            header, members, _ = read_archive(file, "checkpoint", FORMAT_VERSION)
        leaves = enumerate(header.get("leaves", ()))
        arrays: dict[str, Any] = {
            leaf[2:-2]: members[str(i)] for i, leaf in leaves if not leaf.startswith("['state']")
        }
        if not arrays.keys() >= {"about", "stamps", "values", "forecasts"}:
            raise ValueError(f"{path} is not a forecast's checkpoint; choose another folder")
        about = json.loads(arrays["about"].tobytes())
        if about["version"] > _VERSION:
            raise ValueError(f"{path} is from a later tvjax; upgrade tvjax")
        settings, index = Settings(**about["settings"]), pd.Index(arrays["stamps"])
        head = (
            settings,
            pd.Index(about["names"]),
            index.tz_localize("UTC") if about["zoned"] else index,
        )
        if about["version"] == 1:
            return cls(*head, *_from_version_1(arrays, about["settled"]), np.empty(0), None)
        with jax.enable_x64(True):
            like = {**arrays, "state": Adaptive().init(np.zeros(settings.lags + 1))}
            state = load(path, like=like)["state"]
        panel = Panel(*(arrays[field] for field in Panel._fields))
        return cls(*head, panel, about["settled"], arrays["forecasts"], arrays["history"], state)

    def continued(self, table: pd.DataFrame, given: dict[str, int]) -> pd.DataFrame:
        """`table`, with its columns in the first run's order.

        Raises:
            ValueError: If it, or a `given` setting, contradicts the checkpoint.
        """
        for name, value in given.items():
            if value != (first := getattr(self.settings, name)):
                raise ValueError(f"{name} was {first}, and is now {value}")
        names = pd.Index(map(str, table.columns))
        for name in self.names.symmetric_difference(names, sort=False):
            raise ValueError(f"the series {name!r} is {'new' if name in names else 'gone'}")
        table = table.iloc[:, names.get_indexer(self.names)]
        self._check_stamps(table.index)
        row, change = min(self._changes(table), default=(None, ""))
        if row is not None and row < self.settled:
            raise ValueError(change)
        if row is not None:
            warnings.warn(
                f"the last rows have changed from {table.index[row]} on, so the forecasts after "
                "that are made again",
                stacklevel=4,
            )
        return table

    def issued_in(self, panel: Panel) -> np.ndarray:
        """`issued` for the slots of the continued table.

        Raises:
            ValueError: If the settled rows now lie in other slots.
        """
        issued = np.full(len(panel.values), np.nan)
        for old, new in zip(self.panel.spans, panel.spans, strict=True):
            was, now = self.panel.rows[old], panel.rows[new]
            count = min(np.count_nonzero(was < self.settled), len(now))
            if not np.array_equal(was[:count], now[:count]):
                raise ValueError(
                    f"the stamps after {self.index[-1]} are spaced unlike those before"
                )
            issued[new][:count] = self.issued[old][:count]
        return issued

    def _check_stamps(self, index: pd.Index) -> None:
        old, new = self.index, index[: len(self.index)]
        if (differ := np.flatnonzero(old[: len(new)] != new)).size:
            row = differ[0]
            raise ValueError(f"row {row + 1} was at {old[row]}, and is now at {new[row]}")
        if len(new) < len(old):
            raise ValueError(f"the table had {len(old)} rows, and now has {len(new)}")

    def _changes(self, table: pd.DataFrame) -> Iterator[tuple[int, str]]:
        """For each series that has changed, the first such row and what became of it."""
        is_stamped = self.panel.is_stamped
        for (name, column), span in zip(table.items(), self.panel.spans, strict=True):
            was, now = np.full(len(self.index), np.nan), column.to_numpy()[: len(self.index)]
            rows, values, kept = self.panel.rows[span], self.panel.values[span], is_stamped[span]
            was[rows[kept]] = values[kept]
            differs = (was != now) & ~(np.isnan(was) & np.isnan(now))
            for row in np.flatnonzero(differs)[:1].tolist():
                yield row, f"{name!r} at {table.index[row]} was {was[row]}, and is now {now[row]}"


def settled_rows(panel: Panel, lags: int) -> int:
    """The rows before the last value of each series that is still running.

    That value may be partial, and the gaps after it may yet be filled in. A series that is more
    than `lags` rows behind the others has ended.
    """
    ends = panel.starts[1:][panel.lengths > 0]
    last = panel.rows[ends - 1]
    return int(last[last >= last.max() - lags].min())


def _from_version_1(arrays: dict[str, Any], settled: int) -> tuple[Panel, int, np.ndarray]:
    """That version has whole tables, in which skipped stamps count as rows, and no history."""
    panel, grid = Panel.of(arrays["values"].T, arrays["stamps"]), grid_rows(arrays["stamps"])
    rows, forecasts = grid[panel.rows], arrays["forecasts"]
    is_issued, issued = rows < len(forecasts), np.full(len(rows), np.nan)
    issued[is_issued] = forecasts[rows[is_issued], panel.owners[is_issued]]
    return panel, int(np.searchsorted(grid, settled)), issued

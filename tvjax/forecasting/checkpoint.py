"""Where a forecast stands, on disk, and whether a table can go on from there."""

import dataclasses
import json
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from tvjax._core.files import read_archive
from tvjax.drivers.checkpoint import FORMAT_VERSION, load, save
from tvjax.forecasting.settings import Settings
from tvjax.problems._regular import grid_rows
from tvjax.trackers.adaptive import Adaptive, AdaptiveState

FILE = "forecasts.npz"
_VERSION = 1
_ARRAYS = ("about", "forecasts", "stamps", "values")


@dataclasses.dataclass
class Checkpoint:
    """A forecast part of the way through its table.

    Attributes:
        settings: Those of the first run.
        table: The table of the last run.
        settled: The rows of its grid that may no longer change. Later ones may have been partial.
        forecasts: Those of the rows read so far, which are all settled.
        state: The tracker's state after these rows.
    """

    settings: Settings
    table: pd.DataFrame
    settled: int
    forecasts: np.ndarray
    state: AdaptiveState

    def save(self, folder: Path) -> None:
        """Write one file, which a kill leaves as it was."""
        zoned = getattr(self.table.index, "tz", None) is not None
        about = {
            "version": _VERSION,
            "settings": self.settings._asdict(),
            "names": list(map(str, self.table.columns)),
            "zoned": zoned,
            "settled": self.settled,
        }
        tree = {
            "about": np.frombuffer(json.dumps(about).encode(), np.uint8),
            "forecasts": self.forecasts,
            "stamps": (self.table.tz_convert(None) if zoned else self.table).index.to_numpy(),
            "values": self.table.to_numpy(),
            "state": self.state,
        }
        save(folder / FILE, tree)

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        """Read what `save` wrote."""
        path = folder / FILE
        with path.open("rb") as file:  # Loading needs the sizes, which only the file knows.
            header, members, _ = read_archive(file, "checkpoint", FORMAT_VERSION)
        leaves = {leaf: members[str(i)] for i, leaf in enumerate(header.get("leaves", ()))}
        arrays: dict[str, Any] = {name: leaves.get(f"[{name!r}]") for name in _ARRAYS}
        if any(array is None for array in arrays.values()):
            raise ValueError(f"{path} is not a forecast's checkpoint; choose another folder")
        about = json.loads(arrays["about"].tobytes())
        if about["version"] > _VERSION:
            raise ValueError(f"{path} is from a later tvjax; upgrade tvjax")
        settings = Settings(**about["settings"])
        with jax.enable_x64(True):
            like = {**arrays, "state": Adaptive().init(np.zeros(settings.lags + 1))}
            state = load(path, like=like)["state"]
        table = pd.DataFrame(arrays["values"], arrays["stamps"], about["names"])
        table = table.tz_localize("UTC") if about["zoned"] else table
        return cls(settings, table, about["settled"], arrays["forecasts"], state)

    def continued(self, table: pd.DataFrame, given: dict[str, int]) -> pd.DataFrame:
        """`table`, with its columns in the first run's order.

        Raises:
            ValueError: If it, or a `given` setting, contradicts the checkpoint.
        """
        for name, value in given.items():
            if value != (first := getattr(self.settings, name)):
                raise ValueError(f"{name} was {first}, and is now {value}")
        old, names = self.table, pd.Index(map(str, table.columns))
        for name in old.columns.symmetric_difference(names, sort=False):
            raise ValueError(f"the series {name!r} is {'new' if name in names else 'gone'}")
        table = table.iloc[:, names.get_indexer(old.columns)]
        self._check_stamps(table)
        was, now = old.to_numpy(), table.to_numpy()[: len(old)]
        changed = np.argwhere((was != now) & ~(np.isnan(was) & np.isnan(now)))
        if changed.size:
            row, column = changed[0]
            if grid_rows(old)[row] < self.settled:
                raise ValueError(
                    f"{old.columns[column]!r} at {table.index[row]} was {was[row, column]}, and "
                    f"is now {now[row, column]}"
                )
            warnings.warn(
                f"the last rows have changed from {table.index[row]} on, so the forecasts after "
                "that are made again",
                stacklevel=4,
            )
        return table

    def _check_stamps(self, table: pd.DataFrame) -> None:
        old = self.table.index
        new = table.index[: len(old)]
        if (differ := np.flatnonzero(old[: len(new)] != new)).size:
            row = differ[0]
            raise ValueError(f"row {row + 1} was at {old[row]}, and is now at {new[row]}")
        if len(new) < len(old):
            raise ValueError(f"the table had {len(old)} rows, and now has {len(new)}")
        if not np.array_equal(grid_rows(self.table), grid_rows(table)[: len(old)]):
            raise ValueError(f"the stamps after {new[-1]} are spaced unlike those before")


def settled_rows(values: np.ndarray, lags: int) -> int:
    """The rows before the last value of each series that is still running.

    That value may be partial, and the gaps after it may yet be filled in. A series that is more
    than `lags` rows behind the others has ended.
    """
    last = np.max(np.where(np.isnan(values), 0, np.arange(len(values))[:, None]), axis=0)
    return int(last[last >= last.max() - lags].min())

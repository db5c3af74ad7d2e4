"""The caller's choices, checked once."""

import zoneinfo
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

GAPS = ",?,-,--,.,NA,N/A,n/a,na,NaN,nan,NAN,-nan,<NA>,#N/A,#NV,NULL,null,None"


@dataclass
class Options:
    """The arguments of `read_series` that say how to understand a file's text."""

    sep: str | None = None
    decimal: str | None = None
    header: int | None = None
    index: str | None = None
    dayfirst: bool | None = None
    date_format: str | None = None
    timezone: str | None = None
    missing: str = ""
    drop: str = ""

    def __post_init__(self) -> None:
        if self.sep is not None:
            self.sep = {"tab": "\t", r"\t": "\t", "space": " "}.get(self.sep, self.sep)
            if len(self.sep.encode()) != 1 or self.sep in '"\r\n':
                raise ValueError(f"sep must be one character, 'tab' or 'space', not {self.sep!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.header is not None and self.header < 0:
            raise ValueError(f"header must be a line number, or 0 for none, not {self.header}")
        if self.timezone and self.timezone not in zoneinfo.available_timezones():
            raise ValueError(f"timezone must be like 'Europe/Berlin', not {self.timezone!r}")

    @cached_property
    def gaps(self) -> set[str]:
        """The cells that stand for a missing value."""
        return {word.strip() for word in f"{GAPS},{self.missing}".split(",")}

    def dropped(self, names: Collection[str]) -> list[str]:
        """The columns that `drop` names."""
        wanted = [self.drop] if self.drop in names else filter(None, self.drop.split(","))
        return [find_column(name.strip(), names) for name in wanted]


def find_column(name: str, names: Collection[str]) -> str:
    if name not in names:
        raise ValueError(f"no column is named {name!r}; the names start with {list(names)[:8]}")
    return name

"""The caller's choices, checked once."""

import zoneinfo
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

GAPS = ",?,-,--,.,NA,N/A,n/a,n/e,na,NaN,nan,NAN,-nan,<NA>,#N/A,#NV,NULL,null,None"


@dataclass
class Options:
    """The arguments of `read_series` that say how to understand a file's text."""

    sep: str | None = None
    decimal: str | None = None
    header: int | None = None
    index: str | None = None
    by: str | None = None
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
        return {word.strip() for word in [self.missing, *f"{GAPS},{self.missing}".split(",")]}

    def by_columns(self, names: Collection[str]) -> list[str]:
        """The columns that `by` lists."""
        return find_columns(self.by, names) if self.by and self.by != "none" else []

    def gap_advice(self, word: str) -> str:
        return f"pass missing={f'{self.missing},{word}'.lstrip(',')!r} for a gap"


def find_columns(wanted: str, names: Collection[str]) -> list[str]:
    """The columns that an option lists, with commas between them."""
    listed = [wanted] if wanted in names else [*filter(None, map(str.strip, wanted.split(",")))]
    if absent := [name for name in listed if name not in names]:
        raise ValueError(f"no column is named {absent[0]!r}; the first are {list(names)[:8]}")
    return listed

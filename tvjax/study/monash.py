"""Download the paper's three data sets from the Monash forecasting archive."""

import os
from pathlib import Path
from typing import NamedTuple

import pooch

ARCHIVE = "https://zenodo.org/records"


class Dataset(NamedTuple):
    """A zip that holds one .tsf file, with its Zenodo record and the zip's MD5."""

    file: str
    record: int
    md5: str


DATASETS = {
    "electricity": Dataset(
        "electricity_hourly_dataset.zip", 4656140, "18096614662b02640d265ad2a6a416bd"
    ),
    "traffic": Dataset("traffic_hourly_dataset.zip", 4656132, "1cf694f99f95700217845078b467fb24"),
    "solar": Dataset("solar_10_minutes_dataset.zip", 4656144, "84c0de18383c911091a3cd274661b029"),
}


def fetch(
    name: str,
    *,
    cache: str | os.PathLike[str] | None = None,
    archive: str = ARCHIVE,
    progress: bool = False,
) -> Path:
    """Return the path of a data set's zip, for `read_series`, downloading it if need be.

    Args:
        name: A key of `DATASETS`.
        cache: The folder for the zip: by default `TVJAX_CACHE`, or else the user's cache folder.
        archive: The address of the archive or a mirror.
        progress: Whether to show a progress bar.

    Raises:
        ValueError: The name is unknown.
        OSError: The download failed or has the wrong hash. The message says how to do it by hand.
    """
    if name not in DATASETS:
        raise ValueError(f"name must be one of {list(DATASETS)}, not {name!r}")
    file, record, md5 = DATASETS[name]
    folder = Path(cache or os.environ.get("TVJAX_CACHE") or pooch.os_cache("tvjax")).expanduser()
    url = f"{archive}/{record}/files/{file}?download=1"
    try:
        return Path(pooch.retrieve(url, f"md5:{md5}", file, folder, progressbar=progress))
    except (OSError, ValueError) as error:
        # pooch raises ValueError for a wrong hash; the errors of requests are OSErrors.
        cause = type(error).__name__ if isinstance(error, OSError) else "its MD5 is wrong"
        raise OSError(
            f"could not download {url} ({cause}); save it by hand as {folder / file} (MD5 {md5})"
        ) from error

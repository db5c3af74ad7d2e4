"""Download the paper's three data sets from the Monash forecasting archive."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import pooch
import requests
from requests.adapters import HTTPAdapter
from tqdm.auto import tqdm
from urllib3.util import Retry

from tvjax._core.machine import cache_folder

ARCHIVE = "https://zenodo.org/records"
USER_AGENT = "tvjax (downloader of the Monash forecasting data sets)"
"""Zenodo has refused requests that carry the default name of an HTTP library."""
TIMEOUT = 60
"""The seconds of silence after which a transfer counts as cut. A slow one may take any time."""
RETRIES = 3
"""Enough to outlast a brief fault, and few enough that being offline shows within seconds."""
_BUSY = (429, 503)
"""The statuses by which a server asks to be tried later."""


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

    A busy server is asked again after the wait that it names, and a transfer that is cut,
    stalled or damaged is started again, each up to three times.

    Args:
        name: A key of `DATASETS`.
        cache: The folder for the zip: by default `TVJAX_CACHE`, or else the user's cache folder.
        archive: The address of the archive or a mirror.
        progress: Whether to show a progress bar.

    Returns:
        The path of the zip, whose MD5 has been checked.

    Raises:
        ValueError: The name is unknown.
        OSError: The download failed or has the wrong hash. The message says how to do it by hand.
    """
    if name not in DATASETS:
        raise ValueError(f"name must be one of {list(DATASETS)}, not {name!r}")
    file, record, md5 = DATASETS[name]
    folder = Path(cache).expanduser() if cache else cache_folder()
    url = f"{archive}/{record}/files/{file}?download=1"
    store = pooch.Pooch(folder, "", {file: f"md5:{md5}"}, {file: url}, retry_if_failed=RETRIES)
    try:
        return Path(store.fetch(file, downloader=functools.partial(_download, progress=progress)))
    except (OSError, ValueError) as error:
        raise OSError(
            f"could not download {url} ({_cause(error)}); "
            f"save it by hand as {folder / file} (MD5 {md5})"
        ) from error


def _download(url: str, path: str, _: pooch.Pooch, *, progress: bool) -> None:
    """One transfer. urllib3 waits for a busy server, and pooch repeats a transfer that fails."""
    patience = Retry(
        RETRIES,
        connect=0,
        read=False,
        status_forcelist=_BUSY,
        backoff_factor=1,
        raise_on_status=False,
    )
    with requests.Session() as session, open(path, "wb") as file:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=patience))
        reply = session.get(url, headers={"User-Agent": USER_AGENT}, timeout=TIMEOUT, stream=True)
        with reply:
            if not reply.ok:
                # pooch would repeat an error of requests' own, and this answer is final.
                raise OSError(f"the server answered {reply.status_code} {reply.reason}")
            size = int(reply.headers.get("Content-Length", 0))
            with tqdm.wrapattr(file, "write", total=size, disable=not progress) as counted:
                for chunk in reply.iter_content(2**16):
                    counted.write(chunk)


def _cause(error: Exception) -> str:
    if isinstance(error, requests.RequestException):
        return f"the connection failed, stalled or was cut: {type(error).__name__}"
    return str(error) if isinstance(error, OSError) else "its MD5 is wrong"

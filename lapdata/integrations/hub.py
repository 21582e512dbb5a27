"""Fetching weights from the Hugging Face hub, whose own client starts a broken download over."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import httpx
from huggingface_hub import get_hf_file_metadata, get_token, hf_hub_url

from lapdata.domain.errors import WeightsError
from lapdata.domain.progress import Progress
from lapdata.store.fetched import WEIGHTS_FILE, write_checksums
from lapdata.store.recorded import checksum_of
from lapdata.system.durable import sync_folder

_TIMEOUT_S = 60


@dataclass(frozen=True, slots=True)
class Published:
    repository: str
    size: int
    sha256: str


def look_up(repository: str) -> Published:
    try:
        found = get_hf_file_metadata(hf_hub_url(repository, WEIGHTS_FILE), timeout=_TIMEOUT_S)
    except Exception as error:  # The hub passes on its HTTP client's errors, which share no base.
        raise WeightsError(f"its {WEIGHTS_FILE} cannot be had: {_cause(error)}") from error
    if not (found.size and found.etag and re.fullmatch("[0-9a-f]{64}", found.etag)):
        raise WeightsError(f"the hub gives no checksum for its {WEIGHTS_FILE}")
    return Published(repository, found.size, found.etag)


def download(published: Published, folder: Path, progress: Progress) -> None:
    """The file gets its name only once it matches the hub's checksum."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{published.sha256}.partial"
    partial.touch()
    if partial.stat().st_size < published.size:
        try:
            _append_the_rest(published, partial, progress)
        except httpx.HTTPError as error:
            raise WeightsError(
                f"the download stopped: {_cause(error)}; it can be resumed"
            ) from error
    if checksum_of(partial) != published.sha256:
        partial.unlink()
        raise WeightsError("what arrived does not match the hub's checksum")
    write_checksums(folder, {WEIGHTS_FILE: published.sha256})
    partial.replace(folder / WEIGHTS_FILE)
    sync_folder(folder)


def _append_the_rest(published: Published, partial: Path, progress: Progress) -> None:
    activity = f"{published.repository} ({published.size / 1e6:,.0f} MB)"
    url = hf_hub_url(published.repository, WEIGHTS_FILE)
    with partial.open("r+b") as file:
        rest = {"Range": f"bytes={file.seek(0, os.SEEK_END)}-", "Accept-Encoding": "identity"}
        login = {"Authorization": f"Bearer {token}"} if (token := get_token()) else {}
        with httpx.stream(
            "GET", url, headers=login | rest, follow_redirects=True, timeout=_TIMEOUT_S
        ) as response:
            if response.raise_for_status().status_code != httpx.codes.PARTIAL_CONTENT:
                file.truncate(file.seek(0))  # A mirror may send the whole file all the same.
            for chunk in response.iter_bytes():
                file.write(chunk)
                progress(activity, file.tell(), published.size)
        file.flush()
        os.fsync(file.fileno())


def _cause(error: Exception) -> str:
    """An error's own text can hold a signed address, and pages of advice."""
    if (response := getattr(error, "response", None)) is not None:
        return f"the Hugging Face hub answers {response.status_code}"
    return f"the connection to the Hugging Face hub failed ({type(error).__name__})"

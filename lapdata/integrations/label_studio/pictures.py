"""Copies of frames where the server can show them: a folder of its own, or uploads."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath

from lapdata.integrations.label_studio.connection import Connection, LabelStudioError
from lapdata.system.durable import write_whole

_FOLDER = "frames"


class Pictures(ABC):
    """For one sync. A picture's file name is its frame's id and a suffix."""

    def __init__(self, connection: Connection, project_id: int) -> None:
        self._connection = connection
        self._project_id = project_id

    @cached_property
    def urls(self) -> dict[str, str]:
        """The address of each picture that is there, by frame."""
        return self._list()

    @abstractmethod
    def add(self, files: Mapping[str, bytes]) -> None:
        """Put pictures there, by file name."""

    @abstractmethod
    def keep_only(self, frames: Collection[str]) -> None: ...

    @abstractmethod
    def _list(self) -> dict[str, str]: ...

    def serves(self, url: str, sha256: str) -> bool:
        """Whether the server answers this address with exactly this picture."""
        try:
            content = self._connection.get(url).content
        except LabelStudioError as error:
            # Asking for an upload that it has forgotten makes Label Studio fail with a 500.
            if error.status not in (403, 404, 500):
                raise
            return False
        return hashlib.sha256(content).hexdigest() == sha256


class MediaFolder(Pictures):
    """For lapdata's own server. Everybody who can log in can read all of `media`."""

    def __init__(self, connection: Connection, project_id: int, media: Path) -> None:
        super().__init__(connection, project_id)
        self._folder = media / _FOLDER
        self._folder.mkdir(parents=True, exist_ok=True)

    def open_to_people(self) -> None:
        """The server shows no file until a storage covers its folder."""
        storages, path = self._connection.sdk.import_storage.local, str(self._folder)
        if all(storage.path != path for storage in storages.list(project=self._project_id)):
            storages.create(project=self._project_id, path=path, title="Frames")

    def add(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            write_whole(self._folder / name, content, sync=False)
            self.urls[_frame(name)] = _local_url(name)

    def keep_only(self, frames: Collection[str]) -> None:
        for file in list(self._folder.iterdir()):
            if _frame(file.name) not in frames:
                file.unlink()
                self.urls.pop(_frame(file.name), None)

    def _list(self) -> dict[str, str]:
        return {_frame(file.name): _local_url(file.name) for file in self._folder.iterdir()}


class Uploads(Pictures):
    """For a server that cannot see the workspace. It puts `<random>-` before each name."""

    def add(self, files: Mapping[str, bytes]) -> None:
        if not files:
            return
        parts = {name: (name, content) for name, content in files.items()}
        path = f"/api/projects/{self._project_id}/import"
        reply = self._connection.request("POST", path, params={"commit_to_project": 0}, files=parts)
        added = self._uploads(ids=json.dumps(reply.json()["file_upload_ids"]))
        self.urls.update({_frame(file): f"/data/{file}" for file in added.values()})

    def keep_only(self, frames: Collection[str]) -> None:
        uploads = self._uploads(all="true")
        if spare := [number for number, file in uploads.items() if _frame(file) not in frames]:
            path = f"/api/projects/{self._project_id}/file-uploads"
            self._connection.request("DELETE", path, json={"file_upload_ids": spare})
        self.urls = {_frame(f): f"/data/{f}" for f in uploads.values() if _frame(f) in frames}

    def _list(self) -> dict[str, str]:
        return {_frame(file): f"/data/{file}" for file in self._uploads(all="true").values()}

    def _uploads(self, **which: str) -> dict[int, str]:
        """Oldest first. One whose file is gone has no size."""
        reply = self._connection.get(f"/api/projects/{self._project_id}/file-uploads", **which)
        uploads = sorted(reply.json(), key=lambda upload: upload["id"])
        return {upload["id"]: upload["file"] for upload in uploads if upload["size"]}


def _frame(name: str) -> str:
    return PurePosixPath(name).stem.rpartition("-")[2]


def _local_url(name: str) -> str:
    return f"/data/local-files/?d={_FOLDER}/{name}"

"""Notes from which a rerun learns what a command that was cut short had begun."""

from lapdata.store.store import Store
from lapdata.system.durable import write_whole


class Unfinished:
    """Of the job of this name. Whoever writes or ends it holds the job's lock."""

    def __init__(self, store: Store, job: str) -> None:
        self._file = store.root / ".locks" / f"{job}.unfinished"

    def read(self) -> str | None:
        try:
            return self._file.read_text("utf-8")
        except FileNotFoundError:
            return None

    def begin(self, note: str = "") -> None:
        write_whole(self._file, note.encode(), sync=False)

    def end(self) -> None:
        self._file.unlink(missing_ok=True)

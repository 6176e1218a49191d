"""Where the bytes of attachments are kept."""

from pathlib import Path

import sqlalchemy as sa

from flask_agora.features.attachments.tables import blobs
from flask_agora.store.database import Store

_PIECE = 1024 * 1024


class DatabaseFiles:
    """The default, since the database is the one place that every process is sure to reach."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def put(self, key: str, data: bytes) -> None:
        with self._store.write() as connection:
            for position, start in enumerate(range(0, len(data), _PIECE)):
                piece = {"key": key, "position": position, "data": data[start : start + _PIECE]}
                connection.execute(blobs.insert(), piece)

    def get(self, key: str) -> bytes | None:
        pieces = sa.select(blobs.c.data).where(blobs.c.key == key).order_by(blobs.c.position)
        with self._store.read() as connection:
            return b"".join(connection.scalars(pieces)) or None

    def delete(self, key: str) -> None:
        with self._store.write() as connection:
            connection.execute(blobs.delete().where(blobs.c.key == key))


class FolderFiles:
    """Keys are ids made here, never a client's, and a file is read only once it is whole."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, key: str, data: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / key).write_bytes(data)

    def get(self, key: str) -> bytes | None:
        try:
            return (self._folder / key).read_bytes()
        except FileNotFoundError:
            return None

    def delete(self, key: str) -> None:
        (self._folder / key).unlink(missing_ok=True)

"""Empty databases of each kind, and copies of filled ones."""

import contextlib
import shutil

import sqlalchemy as sa


class SqliteStores:
    def __init__(self, folder):
        self._folder = folder

    def new(self):
        (self._folder / "first").mkdir()
        return f"sqlite:///{self._folder / 'first' / 'shop.db'}"

    def copy(self, url):
        shutil.copytree(self._folder / "first", self._folder / "copy")
        return f"sqlite:///{self._folder / 'copy' / 'shop.db'}"


class ServerStores(contextlib.ExitStack):
    def __init__(self, server):
        super().__init__()
        self._server = server

    def new(self):
        return self.enter_context(self._server.database())

    def copy(self, url):
        target = self.new()
        old, new = sa.make_url(url).database, sa.make_url(target).database
        execute = self._server.execute
        if url.startswith("postgresql"):
            execute(f"DROP DATABASE {new}")
            execute(f"CREATE DATABASE {new} TEMPLATE {old}")
            return target
        for (table,) in execute(f"SHOW TABLES FROM {old}"):
            execute(f"CREATE TABLE {new}.{table} LIKE {old}.{table}")
            execute(f"INSERT INTO {new}.{table} SELECT * FROM {old}.{table}")
        return target

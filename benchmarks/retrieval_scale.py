"""CPU time of ingest and search at 10,000 and 100,000 passages, all of one tenant.

    python -m benchmarks.retrieval_scale [--keep FOLDER] [BACK_END ...]

The text is the Python source that is installed here. Vectors are sums of a random vector for
each word, so no model's time hides the store's. pgvector needs PGVECTOR_BIN, as in the tests.

Filling the stores takes most of the time. Those in a `--keep` folder are filled once, and a fill
that was interrupted goes on. A later run times search anew, and repeats the times of their ingest.
"""

import argparse
import json
import os
import re
import shutil
import sys
import sysconfig
import tempfile
import time
import urllib.request
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import numpy
import psutil
import sqlalchemy as sa
from flask import Flask

from benchmarks.retrieval_questions import QUESTIONS
from flask_agora import Actor, Agora
from flask_agora.features.retrieval import keywords
from flask_agora.runtime import get_runtime
from tests.features.retrieval.qdrant_server import Qdrant
from tests.support.databases import MariaDB, Postgres

SIZES = (10_000, 100_000)
SERVERS = {
    "postgresql": Postgres,
    "mariadb": MariaDB,
    "pgvector": lambda: Postgres(os.environ["PGVECTOR_BIN"]),
    "qdrant": Qdrant,
}
KEYWORD = ("sqlite", "postgresql", "mariadb")
HYBRID = ("sqlite-vec", "pgvector", "qdrant", "qdrant-local")
WORD_VECTORS = numpy.random.default_rng(0).standard_normal((8192, 384), dtype="float32")
LARGE, SMALL = Actor(1, tenant="large"), Actor(1, tenant="small")
QUERIES = [question for question, _ in QUESTIONS]


def embed(texts):
    rows = ({zlib.crc32(word.encode()) % 8192 for word in re.findall(r"\w{4,}", t)} for t in texts)
    return [WORD_VECTORS[list(each)].sum(axis=0) for each in rows]


def sources():
    """Shuffled, in an order that one more installed package does not upset."""
    roots = {sysconfig.get_path(name) for name in ("stdlib", "purelib")}
    paths = {path for root in roots for path in Path(root).rglob("*.py")}
    for path in sorted(paths, key=lambda path: zlib.crc32(bytes(path))):
        # Without the signs of comments, which would be read as headings.
        text = path.read_text("utf-8", errors="replace")[:60_000].replace("#", "")
        if text.strip():
            yield str(path), text


def start(stack, name, folder):
    """The back end's server if it has one, with its data in this folder."""
    if name not in SERVERS:
        return None
    server = SERVERS[name]()
    stack.callback(server.close)
    stack.callback(server.stop)
    fresh, kept = server.folder / "data", folder / "data"
    if not kept.exists():
        shutil.copytree(fresh, kept)
        for path in (kept, *kept.rglob("*")):
            os.chown(path, fresh.stat().st_uid, -1)
    shutil.rmtree(fresh)
    fresh.symlink_to(kept)
    return server.start()


class Corpus:
    def __init__(self, stack, name, server, folder, size):
        self.server, self.size = server, size
        folder /= str(size)
        settings, url = {"embedder": embed} if name in HYBRID else {}, None
        if name == "qdrant":
            settings["qdrant"] = {"url": server.url, "collection": folder.name}
        elif name == "qdrant-local":
            settings["qdrant"] = {"path": str(folder / "qdrant")}
        elif server:
            url = str(sa.make_url(server.url).set(database=f"corpus_{size}"))
            if not folder.exists():
                server.execute(f"CREATE DATABASE corpus_{size}")
        folder.mkdir(exist_ok=True)
        self.record = folder / "ingest-seconds.json"
        self.seconds = json.loads(self.record.read_text()) if self.record.exists() else 0
        self.app = Flask(__name__, instance_path=str(folder))
        self.app.config.update(AGORA_DATABASE_URL=url, AGORA_RETRIEVAL=settings)
        self.documents = Agora(self.app).documents
        stack.callback(get_runtime(self.app).close)

    def cpu_seconds(self):
        """Of this process and the server's, with those of its children that have ended."""
        total = time.process_time()
        if self.server:
            parent = psutil.Process(self.server.pid)
            for process in (parent, *parent.children()):
                with suppress(psutil.NoSuchProcess):
                    total += sum(process.cpu_times()[:4])
        return total

    def is_full(self):
        count = "SELECT passages FROM agora_corpora WHERE tenant = 'large'"
        with get_runtime(self.app).store.read() as connection:
            return (connection.exec_driver_sql(count).scalar() or 0) >= self.size

    def fill(self):
        if self.is_full():
            return
        present = {document["id"] for document in self.documents.list(tenant=LARGE.tenant)}
        missing = (source for source in sources() if source[0] not in present)
        started = self.cpu_seconds()
        try:
            while not self.is_full():
                source = next(missing, None) or sys.exit("Too little Python is installed.")
                self.documents.add(*source, tenant=LARGE.tenant)
            if isinstance(self.server, Qdrant):
                urllib.request.urlopen(f"{self.server.url}/optimize", b"").close()
        finally:
            self.seconds += self.cpu_seconds() - started
            self.record.write_text(json.dumps(self.seconds))

    def search_ms(self):
        started = self.cpu_seconds()
        for query in QUERIES:
            self.documents.search(query, actor=LARGE)
        return (self.cpu_seconds() - started) * 1000 / len(QUERIES)

    def agreement(self):
        """The share of the top 5 of an unbounded search that the bounded one also gives."""

        def best(query):
            return {passage.text for passage in self.documents.search(query, actor=LARGE)}

        with mock.patch.object(keywords, "CANDIDATES", 10**8):
            exact = [best(query) for query in QUERIES]
        pairs = zip(QUERIES, exact, strict=True)
        return sum(len(best(query) & top) for query, top in pairs) / sum(map(len, exact))

    def small_tenants_count(self):
        for number in range(10):
            self.documents.add(number, f"Return the value {number}.", tenant=SMALL.tenant)
        # With vectors, the question shares no word with them: keywords cannot fill the top ten.
        hybrid = "embedder" in self.app.config["AGORA_RETRIEVAL"]
        query = "import module" if hybrid else "return value"
        found = self.documents.search(query, actor=SMALL, top_k=10)
        return sum(passage.tenant == SMALL.tenant for passage in found)


def measure(name, folder):
    """Whether search met its target, and the small tenant got all of its passages."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        server = start(stack, name, folder)
        corpora = [Corpus(stack, name, server, folder, size) for size in SIZES]
        for corpus in corpora:
            corpus.fill()
        # The two sizes take turns, so that other load favours neither.
        rounds = [[corpus.search_ms() for corpus in corpora] for _ in range(5)]
        few, many = numpy.median(rounds, axis=0)
        found = corpora[-1].small_tenants_count()
        print(
            f"{name}: ingest {corpora[0].seconds:.1f} s, {corpora[1].seconds:.1f} s; "
            f"search {few:.1f} ms, {many:.1f} ms ({many / few:.1f} times); "
            f"small tenant {found} of 10; load {os.getloadavg()[0]:.1f}",
            flush=True,
        )
        if name == "sqlite":
            print(f"Agreement with an unbounded search: {corpora[-1].agreement():.2f}")
    return many <= 3 * few and found == 10


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="BACK_END", default=KEYWORD + HYBRID)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*KEYWORD, *HYBRID}:
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(KEYWORD + HYBRID)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o755)  # PostgreSQL may run as another user.
        root = (arguments.keep or Path(scratch)).resolve()
        met = [measure(name, root / name) for name in arguments.names]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

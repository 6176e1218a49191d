"""CPU time of ingest and search at 10,000 and 100,000 passages, all of one tenant.

    python -m benchmarks.retrieval_scale [BACK_END ...]

The text is the Python source that is installed here. Vectors are sums of a random vector for
each word, so no model's time hides the store's. pgvector needs PGVECTOR_BIN, as in the tests.
"""

import os
import random
import re
import sys
import sysconfig
import tempfile
import time
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import numpy
import psutil
from flask import Flask

from benchmarks.retrieval_questions import QUESTIONS
from flask_agora import Actor, Agora
from flask_agora.features.retrieval import keywords
from flask_agora.runs.runtime import get_runtime
from tests.support.databases import MariaDB, Postgres

SIZES = (10_000, 100_000)
SERVERS = {
    "postgresql": Postgres,
    "mariadb": MariaDB,
    "pgvector": lambda: Postgres(os.environ["PGVECTOR_BIN"]),
}
KEYWORD, HYBRID = ("sqlite", "postgresql", "mariadb"), ("sqlite-vec", "pgvector", "qdrant")
WORD_VECTORS = numpy.random.default_rng(0).standard_normal((8192, 384), dtype="float32")
LARGE, SMALL = Actor(1, tenant="large"), Actor(1, tenant="small")


def embed(texts):
    rows = ({zlib.crc32(word.encode()) % 8192 for word in re.findall(r"\w{4,}", t)} for t in texts)
    return [WORD_VECTORS[list(each)].sum(axis=0) for each in rows]


def sources():
    roots = {sysconfig.get_path(name) for name in ("stdlib", "purelib")}
    paths = sorted({path for root in roots for path in Path(root).rglob("*.py")})
    random.Random(0).shuffle(paths)
    for path in paths:
        # Without the signs of comments, which would be read as headings.
        text = path.read_text("utf-8", errors="replace")[:60_000].replace("#", "")
        if text.strip():
            yield str(path), text


def cpu_seconds(server):
    """Of this process and the database's, with those of its children that have ended."""
    total = time.process_time()
    if server:
        parent = psutil.Process(server.pid)
        for process in (parent, *parent.children()):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
    return total


class Corpus:
    def __init__(self, stack, name, server, size):
        self.app = Flask(__name__, instance_path=stack.enter_context(tempfile.TemporaryDirectory()))
        settings = {"embedder": embed} if name in HYBRID else {}
        if name == "qdrant":
            settings["qdrant"] = {"location": ":memory:"}
        url = server and server.create_database()
        self.app.config.update(AGORA_DATABASE_URL=url, AGORA_RETRIEVAL=settings)
        self.documents = Agora(self.app).documents
        stack.callback(get_runtime(self.app).close)
        self.server = server
        started = cpu_seconds(server)
        self.fill(size)
        self.seconds = cpu_seconds(server) - started

    def fill(self, size):
        count = "SELECT passages FROM agora_corpora"
        for id, text in sources():
            self.documents.add(id, text, tenant=LARGE.tenant)
            with get_runtime(self.app).store.read() as connection:
                if connection.exec_driver_sql(count).scalar() >= size:
                    return
        sys.exit(f"Too little Python is installed for {size:,} passages.")

    def search_ms(self, questions):
        started = cpu_seconds(self.server)
        for question in questions:
            self.documents.search(question, actor=LARGE)
        return (cpu_seconds(self.server) - started) * 1000 / len(questions)

    def agreement(self, questions):
        """The share of the top 5 of an unbounded search that the bounded one also gives."""

        def best(question):
            return {passage.text for passage in self.documents.search(question, actor=LARGE)}

        with mock.patch.object(keywords, "CANDIDATES", 10**8):
            exact = [best(question) for question in questions]
        pairs = zip(questions, exact, strict=True)
        return sum(len(best(question) & top) for question, top in pairs) / sum(map(len, exact))

    def small_tenants_count(self):
        for number in range(10):
            self.documents.add(number, f"Return the value {number}.", tenant=SMALL.tenant)
        found = self.documents.search("return value", actor=SMALL, top_k=10)
        return sum(passage.tenant == SMALL.tenant for passage in found)


def measure(name):
    """Whether search met its target, and the small tenant got all of its passages."""
    # Qdrant's local mode compares every payload in Python, which takes seconds a search.
    questions = [question for question, _ in QUESTIONS][: 3 if name == "qdrant" else None]
    with ExitStack() as stack:
        server = stack.enter_context(SERVERS[name]()) if name in SERVERS else None
        corpora = [Corpus(stack, name, server, size) for size in SIZES]
        # The two sizes take turns, so that other load favours neither.
        rounds = [[corpus.search_ms(questions) for corpus in corpora] for _ in range(5)]
        few, many = numpy.median(rounds, axis=0)
        found = corpora[-1].small_tenants_count()
        print(
            f"{name}: ingest {corpora[0].seconds:.1f} s, {corpora[1].seconds:.1f} s; "
            f"search {few:.1f} ms, {many:.1f} ms ({many / few:.1f} times); "
            f"small tenant {found} of 10; load {os.getloadavg()[1]:.1f}",
            flush=True,
        )
        if name == "sqlite":
            print(f"Agreement with an unbounded search: {corpora[-1].agreement(questions):.2f}")
    return many <= 3 * few and found == 10


if __name__ == "__main__":
    met = [measure(name) for name in sys.argv[1:] or (*KEYWORD, *HYBRID[:2])]
    sys.exit(not all(met))

"""Recall at 5 of keyword, vector and hybrid search, with all-MiniLM-L6-v2.

python -m benchmarks.retrieval_quality [--rerank [MODEL_FOLDER]]
"""

import argparse
import tempfile
import time
from pydoc_data.topics import topics

from flask import Flask

from benchmarks.retrieval_questions import QUESTIONS
from flask_agora import Actor, Agora
from flask_agora.features.retrieval.plugin import Retrieval
from flask_agora.features.retrieval.scope import scope_of
from flask_agora.runtime import get_runtime

READER = Actor("reader")


def make_app(folder, **settings):
    app = Flask(__name__, instance_path=folder)
    app.config["AGORA_RETRIEVAL"] = settings
    return app, Agora(app).documents


def searcher(folder, **settings):
    app, documents = make_app(folder, **settings)

    def search(question):
        with app.app_context():
            return [passage.text for passage in documents.search(question, actor=READER, top_k=5)]

    return search


def vector_searcher(app):
    """The product always adds keywords, so this half is asked directly."""
    index = get_runtime(app).parts.get(Retrieval).index
    with index.store.read() as connection:
        texts = dict(connection.exec_driver_sql("SELECT id, text FROM agora_passages").all())
    print(f"{len(topics)} documents, {len(texts)} passages")

    def search(question):
        vector = index.embedder.of_query(question, None)
        ids = index.vectors.search(index.embedder.space(vector), scope_of(READER, {}), vector, 20)
        return list(dict.fromkeys(texts[id] for id in ids))[:5]  # Without copies, as the others.

    return search


def holds(texts, answer):
    return any(answer in " ".join(text.split()) for text in texts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rerank", nargs="?", const="", metavar="MODEL_FOLDER")
    rerank = parser.parse_args().rerank
    # The reference changes a little with each version of Python.
    questions = [pair for pair in QUESTIONS if holds(topics.values(), pair[1])]

    with tempfile.TemporaryDirectory() as folder:
        app, documents = make_app(folder, embedder="local")
        started = time.process_time()
        for name, text in topics.items():
            documents.add(name, text, tenant=None)
        print(f"Indexed in {time.process_time() - started:.0f} CPU seconds")
        searches = {
            "keyword": searcher(folder),
            "vector": vector_searcher(app),
            "hybrid": searcher(folder, embedder="local"),
        }
        if rerank is not None:
            options = {"specific_model_path": rerank or None}
            searches["hybrid, reranked"] = searcher(
                folder, embedder="local", reranker="local", reranker_options=options
            )
        for name, search in searches.items():
            search("Load the models")
            started = time.process_time()
            found = sum(holds(search(question), answer) for question, answer in questions)
            cost = (time.process_time() - started) / len(questions) * 1000
            recall = found / len(questions)
            print(
                f"{name:17} {found} of {len(questions)} ({recall:.2f}), {cost:.0f} CPU ms a search"
            )


if __name__ == "__main__":
    main()

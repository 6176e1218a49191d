"""Answers from the host's documents, with citations."""

from flask_agora.features import Feature, always
from flask_agora.features.retrieval.settings import RetrievalSettings
from flask_agora.features.retrieval.tables import (
    corpora,
    document_tags,
    documents,
    ingests,
    passages,
    terms,
)

feature = Feature(
    __package__,
    settings=RetrievalSettings,
    tables=[corpora, documents, document_tags, passages, terms, ingests],
    plugins={"plugin:Retrieval": always},
    commands={"ingest": "commands:ingest", "reindex": "commands:reindex"},
)

"""An embedder with no model: texts are near when they share words, or synonyms."""

import re
import zlib

SYNONYMS = {"reimbursement": "refund", "parcel": "shipping"}


def embed(texts):
    vectors = [[0.0] * 64 for _ in texts]
    for vector, text in zip(vectors, texts, strict=True):
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(SYNONYMS.get(word, word).encode()) % 64] += 1
    return vectors


def ids(passages):
    return [passage.document_id for passage in passages]

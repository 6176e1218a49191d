"""Qdrant's own engine, with its payload indexes and HNSW, behind the REST routes that we call.

The engine is Qdrant Edge, which is a server's shard as a library. As in a server's strict mode, a
filter on a field without an index is refused.

    python -m tests.features.retrieval.qdrant_server PORT FOLDER
"""

import logging
import signal
import sys
from importlib.metadata import version
from pathlib import Path

import qdrant_edge as edge
from flask import Flask, abort, request

from tests.support.processes import Process, free_port, is_listening

DONE = {"operation_id": 0, "status": "completed"}


class Qdrant(Process):
    def __init__(self):
        super().__init__()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        (self.folder / "data").mkdir()
        self.command = [sys.executable, "-m", __name__, self.port, self.folder / "data"]

    def is_ready(self):
        return is_listening(self.port)


app = Flask(__name__)
shards = {}


def shard_of(name):
    return shards.get(name) or abort(404)


def filter_of(name, given):
    conditions = []
    for condition in given["must"]:
        key = condition["key"]
        if key not in shard_of(name).info().payload_schema:
            abort(400, f"{key} has no index.")
        if "range" in condition:
            conditions.append(edge.FieldCondition(key, range=edge.RangeFloat(**condition["range"])))
        else:
            conditions.append(edge.FieldCondition(key, edge.MatchAny(**condition["match"])))
    return edge.Filter(must=conditions)


def update(name, operation):
    shard_of(name).update(operation)
    return {"result": DONE}


@app.get("/")
def describe_server():
    return {"title": "qdrant", "version": version("qdrant-client")}


@app.get("/collections")
def list_collections():
    return {"result": {"collections": [{"name": name} for name in shards]}}


@app.get("/collections/<name>/exists")
def exists(name):
    return {"result": {"exists": name in shards}}


@app.get("/collections/<name>")
def describe_collection(name):
    """Only the names of the indexes are real. The rest is what the client requires."""
    indexes = shard_of(name).info().payload_schema
    config = {
        "params": {},
        "hnsw_config": {"m": 16, "ef_construct": 100, "full_scan_threshold": 10_000},
        "optimizer_config": {
            "default_segment_number": 0,
            "deleted_threshold": 0.2,
            "flush_interval_sec": 5,
            "vacuum_min_vector_number": 1000,
        },
        "wal_config": {"wal_capacity_mb": 32, "wal_segments_ahead": 0},
    }
    schema = {field: {"data_type": "keyword", "points": 0} for field in indexes}
    state = {"status": "green", "optimizer_status": "ok", "segments_count": 1}
    return {"result": {**state, "config": config, "payload_schema": schema}}


@app.put("/collections/<name>")
def create_collection(name):
    if name in shards:
        abort(409)
    given = request.json["vectors"]
    vectors = edge.EdgeVectorParams(given["size"], getattr(edge.Distance, given["distance"]))
    shards[name] = edge.EdgeShard.create(str(app.config["DATA"] / name), edge.EdgeConfig(vectors))
    return {"result": True}


@app.put("/collections/<name>/index")
def create_index(name):
    given = request.json["field_schema"]
    if isinstance(given, str):
        schema = getattr(edge.PayloadSchemaType, given.title())
    else:
        schema = edge.KeywordIndexParams(is_tenant=given["is_tenant"])
    return update(name, edge.UpdateOperation.create_field_index(request.json["field_name"], schema))


@app.put("/collections/<name>/points")
def upsert(name):
    points = [edge.Point(**point) for point in request.json["points"]]
    return update(name, edge.UpdateOperation.upsert_points(points))


@app.post("/collections/<name>/points/delete")
def delete(name):
    chosen = filter_of(name, request.json["filter"])
    return update(name, edge.UpdateOperation.delete_points_by_filter(chosen))


@app.post("/collections/<name>/points/query")
def query(name):
    body = request.json
    nearest = edge.Query.Nearest(body["query"]["nearest"])
    asked = edge.QueryRequest(body["limit"], query=nearest, filter=filter_of(name, body["filter"]))
    found = shard_of(name).query(asked)
    points = [{"id": str(each.id), "version": each.version, "score": each.score} for each in found]
    return {"result": {"points": points}}


@app.post("/optimize")
def optimize():
    """Build the HNSW graphs, which a server does by itself in the background."""
    return {"result": [shard.optimize() for shard in shards.values()]}


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app.config["DATA"] = data = Path(sys.argv[2])
    shards |= {folder.name: edge.EdgeShard.load(str(folder)) for folder in data.iterdir()}
    app.run("127.0.0.1", int(sys.argv[1]), load_dotenv=False, threaded=False)
    for shard in shards.values():
        shard.flush()

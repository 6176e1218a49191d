"""Pydantic AI on Starlette: the leanest hand-written SSE, which beats its AG-UI adapter."""

import json
import os
import sqlite3

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

db = sqlite3.connect(os.environ["DB_FILE"], check_same_thread=False)
db.executescript(
    "pragma journal_mode=wal; pragma synchronous=normal;"
    "create table m(id integer primary key, thread text, body blob);"
    "create index i on m(thread,id);"
)
agent = Agent(
    AnthropicModel(
        "claude-sonnet-4-6",
        provider=AnthropicProvider(api_key="x", base_url=os.environ["ANTHROPIC_BASE_URL"]),
    ),
    name="bench",
    instructions="You are a helpful assistant.",
    model_settings={"max_tokens": 1024},
)


@agent.tool_plain
async def lookup(query: str) -> str:
    """Look up an order."""
    return "shipped"


def load(thread):
    return [
        m
        for (b,) in db.execute("select body from m where thread=? order by id", (thread,))
        for m in ModelMessagesTypeAdapter.validate_json(b)
    ]


def save(thread, body):
    with db:
        db.execute("insert into m(thread, body) values(?,?)", (thread, body))


async def chat(request):
    body = await request.json()

    async def gen():
        async with agent.run_stream(body["text"], message_history=load(body["thread"])) as r:
            async for t in r.stream_text(delta=True, debounce_by=0.05):
                yield f"data: {json.dumps({'type': 'text-delta', 'delta': t})}\n\n"
        save(body["thread"], r.new_messages_json())

    return StreamingResponse(gen(), media_type="text/event-stream")


app = Starlette(routes=[Route("/chat", chat, methods=["POST"])])

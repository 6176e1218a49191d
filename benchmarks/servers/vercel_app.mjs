// The Vercel AI SDK on node:http, with history in SQLite (WAL). Needs Node 22 or later.
import http from 'node:http';
import { DatabaseSync } from 'node:sqlite';
import { createAnthropic } from '@ai-sdk/anthropic';
import { stepCountIs, streamText, tool } from 'ai';
import { z } from 'zod';

const db = new DatabaseSync(process.env.DB_FILE);
db.exec(`pragma journal_mode=wal; pragma synchronous=normal;
  create table m(id integer primary key, thread text, body text); create index i on m(thread, id);`);
const load = db.prepare('select body from m where thread=? order by id');
const save = db.prepare('insert into m(thread, body) values(?, ?)');
const baseURL = `${process.env.ANTHROPIC_BASE_URL}/v1`;
const model = createAnthropic({ apiKey: 'x', baseURL })('claude-sonnet-4-6');
const lookup = tool({
  description: 'Look up an order.',
  inputSchema: z.object({ query: z.string() }),
  execute: async () => 'shipped',
});

async function chat(request, response) {
  let raw = '';
  for await (const chunk of request) raw += chunk;
  if (request.method !== 'POST') return response.writeHead(404).end();
  const { thread, text } = JSON.parse(raw);
  const user = { role: 'user', content: text };
  streamText({
    model,
    system: 'You are a helpful assistant.',
    messages: [...load.all(thread).flatMap((row) => JSON.parse(row.body)), user],
    tools: { lookup },
    maxOutputTokens: 1024,
    stopWhen: stepCountIs(5),
    telemetry: { isEnabled: false },
    onFinish: (end) => {
      save.run(thread, JSON.stringify([user, ...(end.responseMessages ?? end.response.messages)]));
    },
  }).pipeUIMessageStreamToResponse(response);
}

http
  .createServer({ keepAliveTimeout: 120000 }, chat)
  .listen({ port: Number(process.argv[2]), host: '127.0.0.1', backlog: 4096 });

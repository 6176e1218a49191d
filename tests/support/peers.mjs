// Drives the official AG-UI client and A2UI processor: a JSON command in, JSON lines out.
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { MessageProcessor, STRICT_VALIDATION } from "@a2ui/web_core/v0_9";
import { basicCatalog } from "@a2ui/web_core/v0_9/basic_catalog";
import { HttpAgent } from "@ag-ui/client";

const say = (value) => process.stdout.write(`${JSON.stringify(value)}\n`);
const agents = new Map();
let warnings = [];
console.warn = console.error = (...words) => warnings.push(words.join(" "));

const commands = {
  async run({ url, headers, threadId, text, parameters }) {
    const key = JSON.stringify([url, headers, threadId]);
    if (!agents.has(key)) agents.set(key, new HttpAgent({ url, headers, threadId }));
    const agent = agents.get(key);
    if (text) agent.addMessage({ id: randomUUID(), role: "user", content: text });
    await agent.runAgent(parameters, { onEvent: ({ event }) => void say({ event }) });
    return { messages: agent.messages, interrupts: agent.pendingInterrupts };
  },

  draw({ messages }) {
    const options = { validationConfig: STRICT_VALIDATION };
    const processor = new MessageProcessor([basicCatalog], undefined, options);
    for (const message of messages) processor.processMessages([message]);
    const surfaces = {};
    for (const [id, surface] of processor.getSurfaces()) {
      const components = [...surface.componentsModel.entries].map(([, { id, type, properties }]) => (
        { id, type, ...properties }
      ));
      surfaces[id] = { components, data: surface.dataModel.get("/") };
    }
    return { surfaces };
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { command, ...options } = JSON.parse(line);
  warnings = [];
  try {
    say({ done: await commands[command](options), warnings });
  } catch (error) {
    say({ error: String(error), warnings });
  }
}

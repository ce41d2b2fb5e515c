// A worker for inproc-queue in Node 18 or later, with no dependencies.
//
//   QUEUE_API=http://127.0.0.1:8000/jobs/api QUEUE_PASSWORD=... node worker.mjs

import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";

// Each handler gets the job's positional arguments, its keyword arguments, and { signal, report }.
const handlers = {
  async "text.count_words"([text], { pause = 0 }, { signal, report }) {
    if (typeof text !== "string") throw new TypeError("text must be a string");
    report({ done: 0, total: 1 });
    await sleep(pause * 1000, null, { signal });
    return { words: text.split(/\s+/).filter(Boolean).length };
  },
};

const { QUEUE_API = "http://127.0.0.1:8000/jobs/api", QUEUE_PASSWORD = "", HEARTBEAT_SECONDS = 5 } = process.env;
const SLOTS = 4;
const name = `node-${hostname()}-${process.pid}`;
const running = new Set();
let isStopping = false;

class Refused extends Error {}

async function call(action, body = {}) {
  const response = await fetch(`${QUEUE_API}/workers/${encodeURIComponent(name)}/${action}`, {
    method: "POST",
    headers: { Authorization: `Basic ${Buffer.from(`admin:${QUEUE_PASSWORD}`).toString("base64")}` },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(20_000),
  });
  if (response.ok) return response.json();
  throw new (response.status < 500 && response.status !== 429 ? Refused : Error)(`${action}: ${response.status} ${await response.text()}`);
}

async function run(job) {
  const { id, claim } = job;
  const state = { id, claim, progress: null, controller: new AbortController() };
  running.add(state);
  let outcome;
  try {
    const tools = { signal: state.controller.signal, report: (progress) => (state.progress = progress) };
    outcome = { result: await handlers[job.task](job.args, job.kwargs, tools) };
  } catch (error) {
    outcome = { error: { name: error?.name, message: String(error?.message ?? error), traceback: error?.stack } };
  }
  for (let tries = 0; tries < 30; tries++) {
    try {
      console.log(`${job.task} ${id} ${(await call("finish", { id, claim, ...outcome })).state}`);
      break;
    } catch (error) {
      console.error(error.message);
      if (error instanceof Refused) break;
      await sleep(1000);
    }
  }
  running.delete(state);
}

async function heartbeat() {
  const states = [...running];
  const jobs = states.map(({ id, claim, progress }) => ({ id, claim, progress }));
  const { cancelled, lost } = await call("heartbeat", { jobs });
  for (const { id, controller } of states) if (cancelled.includes(id) || lost.includes(id)) controller.abort();
}

for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => (isStopping = true));
const beating = setInterval(() => heartbeat().catch((error) => console.error(error.message)), HEARTBEAT_SECONDS * 1000);

while (!isStopping) {
  let jobs = [];
  if (running.size < SLOTS) {
    const wish = { tasks: Object.keys(handlers), limit: SLOTS - running.size, pid: process.pid };
    try {
      ({ jobs } = await call("claim", { ...wish, memory: process.memoryUsage.rss() }));
    } catch (error) {
      console.error(error.message);
      if (error instanceof Refused) process.exit(1);
    }
  }
  jobs.forEach(run);
  if (!jobs.length) await sleep(running.size ? 50 : 500);
}
while (running.size) await sleep(50);
clearInterval(beating);
await call("leave");

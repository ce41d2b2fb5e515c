// Usage: node bullmq.mjs COMMAND '[arguments as JSON]'. Prints the command's result as JSON.
import { openSync, writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Queue, Worker } from "bullmq";
import Redis from "ioredis";

const CONCURRENCY = 300; // The fastest of 50 to 1,000. Removing finished jobs gains nothing.
const WARM_UP_SECONDS = 0.3; // Lets V8 compile the hot path before the clock starts.

const connection = new Redis(process.env.BENCH_URL, { maxRetriesPerRequest: null });
const now = () => Number(process.hrtime.bigint()) / 1e9; // The clock behind Python's time.monotonic().
const batch = (start, count) =>
  Array.from({ length: count }, (_, offset) => ({ name: "noop", data: { number: start + offset } }));

// Node cannot map the ledger, and a write per job would slow it, so marks are written every 2 ms.
function work() {
  const ledger = openSync(process.env.BENCH_LEDGER, "r+");
  const times = new Float64Array(2_000_000);
  let low = Infinity;
  let high = -1;
  const flush = () => {
    writeSync(ledger, times.subarray(low, high + 1), 0, (high + 1 - low) * 8, low * 8);
    [low, high] = [Infinity, -1];
  };
  const mark = async ({ data: { number } }) => {
    times[number] = now();
    if (high < 0) setTimeout(flush, 2);
    low = Math.min(low, number);
    high = Math.max(high, number);
  };
  new Worker("bench", mark, { connection, concurrency: CONCURRENCY });
}

async function repeat(seconds, callers, call) {
  let count = 0;
  const began = now();
  const caller = async () => {
    while (now() < began + seconds) await call(count++);
  };
  await Promise.all(Array.from({ length: callers }, caller));
  return [count, now() - began];
}

async function timeWarm(queue, seconds, callers, call) {
  const spare = new Queue("warm-up", { connection });
  await repeat(Math.min(WARM_UP_SECONDS, seconds), callers, (number) => call(spare, number));
  return repeat(seconds, callers, (number) => call(queue, number));
}

const producers = {
  async fill(queue, start, stop, size) {
    for (; start < stop; start += size) await queue.addBulk(batch(start, Math.min(size, stop - start)));
    return null;
  },
  timeEnqueues: (queue, seconds, callers) =>
    timeWarm(queue, seconds, callers, (target, number) => target.add("noop", { number })),
  async timeBulk(queue, seconds, size) {
    const add = (target, number) => target.addBulk(batch(number * size, size));
    const [calls, elapsed] = await timeWarm(queue, seconds, 1, add);
    return [calls * size, elapsed];
  },
  async enqueueAfter(queue, pauses, number) {
    const sent = [];
    for (const pause of pauses) {
      await sleep(pause * 1000);
      sent.push(now());
      await queue.add("noop", { number: number++ });
    }
    return sent;
  },
};

const [command, values] = process.argv.slice(2);
if (command === "work") {
  work();
} else {
  const queue = new Queue("bench", { connection });
  await queue.waitUntilReady();
  console.log(JSON.stringify(await producers[command](queue, ...JSON.parse(values))));
  process.exit(0);
}

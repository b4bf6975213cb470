#!/usr/bin/env node
import { Queue, Worker } from "bullmq";
import { Redis } from "ioredis";
import { drive } from "./protocol.js";

/** @type {(url: string) => Redis} */
const open = (url) => new Redis(url, { maxRetriesPerRequest: null });

/** @type {(job: import("./protocol.js").NewJob) => import("bullmq").JobsOptions | undefined} */
function options({ retry, dueMs }) {
  if (retry) return { attempts: retry.attempts, backoff: { type: "fixed", delay: retry.delay_ms } };
  if (!dueMs) return undefined;
  const timestamp = Date.now();
  return { timestamp, delay: Math.max(0, dueMs - timestamp) };
}

await drive({
  async connect(url) {
    const queue = new Queue("bench", { connection: open(url) });
    await queue.waitUntilReady();
    return {
      submit: (job) => queue.add("job", job.input, options(job)),
      submitBulk: (jobs) => queue.addBulk(jobs.map((job) => ({ name: "job", data: job.input, opts: options(job) }))),
      sample: async (size) => (await queue.getCompleted(0, size - 1)).map((job) => [job.data.i, job.returnvalue.ok]),
    };
  },

  async work(url, concurrency, handler) {
    new Worker("bench", (job) => handler(job.data, job.attemptsMade + 1), { connection: open(url), concurrency });
  },
});

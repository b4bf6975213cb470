#!/usr/bin/env node
// Bee-Queue, with its events off. It keeps a finished job, but not the output.
import assert from "node:assert/strict";
import Queue from "bee-queue";
import { drive } from "./protocol.js";

/** @type {(url: string, settings: Queue.QueueSettings) => Promise<Queue>} */
const open = (url, settings) =>
  new Queue("bench", { redis: { url }, getEvents: false, sendEvents: false, storeJobs: false, ...settings }).ready();

await drive({
  async connect(url) {
    const queue = await open(url, { isWorker: false, activateDelayedJobs: false });
    /** @param {import("./protocol.js").NewJob} job */
    const build = ({ input, retry, dueMs }) => {
      const job = queue.createJob(input);
      if (retry) job.retries(retry.attempts - 1).backoff("fixed", retry.delay_ms);
      return dueMs ? job.delayUntil(dueMs) : job;
    };
    return {
      submit: (job) => build(job).save(),
      submitBulk: async (jobs) => assert.equal((await queue.saveAll(jobs.map(build))).size, 0),
      sample: async () => null,
    };
  },

  async work(url, slots, handler) {
    // The stock debounce would make timers and retries up to a second late.
    const queue = await open(url, { activateDelayedJobs: true, delayedDebounce: 0 });
    queue.process(slots, (/** @type {Queue.Job<import("./protocol.js").Input>} */ job) =>
      handler(job.data, job.options.stacktraces.length + 1),
    );
    // Without this, a dead worker's jobs are never recovered.
    queue.checkStalledJobs(5000);
  },
});

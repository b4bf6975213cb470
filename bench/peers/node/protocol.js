// The two roles of a Node driver. See ../README.md.
import { createInterface } from "node:readline";

/**
 * @typedef {{ i: number, pad: string }} Input
 * @typedef {{ attempts: number, delay_ms: number }} Retry
 * @typedef {{ input: Input, retry?: Retry | null, dueMs?: number }} NewJob
 * @typedef {(input: Input, attempt: number) => Promise<{ ok: number }>} Handler Attempts count from 1.
 * @typedef {{ url: string, jobs: number, slots: number, tells: boolean, hangs: boolean, succeeds_at: number }} Setup
 *
 * @typedef {object} Load
 * @property {number} jobs
 * @property {number | null} batch
 * @property {number} lanes
 * @property {number} pad_bytes
 * @property {Retry | null} retry
 * @property {number[]} due_ms
 *
 * @typedef {object} Client
 * @property {(job: NewJob) => Promise<unknown>} submit
 * @property {(jobs: NewJob[]) => Promise<unknown>} submitBulk
 * @property {(size: number) => Promise<number[][] | null>} sample Each input's `i` and output's `ok`, if stored.
 *
 * @typedef {object} Peer
 * @property {(url: string) => Promise<Client>} connect
 * @property {(url: string, slots: number, handler: Handler) => Promise<void>} work
 */

/**
 * `Date.now()` has whole milliseconds. Catching it as it turns over sets the fine clock by it.
 * @returns {number}
 */
function wallClockOffset() {
  let offset = -Infinity;
  for (const end = Date.now() + 20; Date.now() < end; ) offset = Math.max(offset, Date.now() - performance.now());
  return offset;
}

const OFFSET_MS = wallClockOffset();

/** @type {() => number} */
const nowMs = () => OFFSET_MS + performance.now();

/** @type {(word: unknown) => void} */
const say = (word) => void process.stdout.write(`${JSON.stringify(word)}\n`);

/** @type {(client: Client, load: Load) => Promise<void>} */
async function submitLoad(client, { jobs, batch, lanes, pad_bytes, retry, due_ms }) {
  const pad = "x".repeat(pad_bytes);
  /** @type {(i: number) => NewJob} */
  const job = (i) => ({ input: { i, pad }, retry, dueMs: due_ms[i] });
  let taken = 0;
  const lane = async () => {
    while (taken < jobs) {
      if (batch === null) await client.submit(job(taken++));
      else await client.submitBulk(Array.from({ length: Math.min(batch, jobs - taken) }, () => job(taken++)));
    }
  };
  await Promise.all(Array.from({ length: lanes }, lane));
}

/** @type {(peer: Peer, setup: Setup) => Promise<void>} */
async function beClient(peer, setup) {
  const client = await peer.connect(setup.url);
  let askedMs = 0;
  say("Ready");
  for await (const line of createInterface({ input: process.stdin })) {
    /** @type {{ submit?: Input, when?: true, sample?: number, load?: Load }} */
    const order = JSON.parse(line);
    if (order.submit) {
      askedMs = nowMs();
      await client.submit({ input: order.submit });
    } else if (order.when) {
      say(askedMs);
    } else if (order.sample) {
      say(await client.sample(order.sample));
    } else {
      if (order.load) await submitLoad(client, order.load);
      say(null);
    }
  }
}

/** @type {(peer: Peer, setup: Setup) => Promise<void>} */
async function beWorker(peer, { url, jobs, slots, tells, hangs, succeeds_at }) {
  /** @type {number[]} */
  const runs = new Array(jobs).fill(0);
  const orders = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
  say("Ready");
  await orders.next();
  await peer.work(url, slots, async ({ i }, attempt) => {
    if (tells) say({ Started: { job: i, at_ms: nowMs() } });
    runs[i]++;
    if (hangs) await new Promise(() => {});
    if (attempt < succeeds_at) throw new Error("not yet");
    return { ok: i };
  });
  await orders.next();
  say({ Runs: { runs } });
  // A long line takes a while to go out, and exiting would cut it short.
  await orders.next();
}

/** @type {(peer: Peer) => Promise<never>} */
export async function drive(peer) {
  const [role, setup] = process.argv.slice(2);
  await (role === "worker" ? beWorker : beClient)(peer, JSON.parse(setup));
  process.exit();
}

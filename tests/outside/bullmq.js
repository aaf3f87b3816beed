// Runs jobs with large data and large results, and prints how often each ran and how they ended.
import { Queue, Worker } from "bullmq";
import { Redis } from "ioredis";

const JOBS = 20;
const LARGE = "x".repeat(60_000);

const connection = new Redis({ host: "127.0.0.1", port: Number(process.argv[2]), maxRetriesPerRequest: null });
const queue = new Queue("jobs", { connection });
for (let job = 0; job < JOBS; job++) {
  await queue.add("work", { payload: job % 2 ? LARGE : "" }, { attempts: 3 });
}

const runs = {};
const work = async (job) => {
  runs[job.id] = (runs[job.id] ?? 0) + 1;
  return job.id % 3 ? "" : LARGE;
};
const worker = new Worker("jobs", work, { connection });
await new Promise((resolve, reject) => {
  let completed = 0;
  worker.on("completed", () => ++completed === JOBS && resolve());
  worker.on("error", reject);
});

console.log(JSON.stringify({ runs: Object.values(runs), completed: await queue.getCompletedCount() }));
await worker.close();
await queue.close();
await connection.quit();

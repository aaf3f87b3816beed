// Increments a key with ioredis or node-redis until it is told to stop. Usage: LIBRARY TOPOLOGY PORT KEY
// Prints a line for each port that it dials, each value that it gets and each error.
import { Socket } from "node:net";
import { setTimeout } from "node:timers/promises";

const [library, topology, port, key] = process.argv.slice(2);
const seed = { host: "127.0.0.1", port: Number(port) };

const connect = Socket.prototype.connect;
Socket.prototype.connect = function (...args) {
  const [target] = args.flat();
  console.log(`dial ${target.port ?? target}`);
  return connect.apply(this, args);
};

// Both libraries want a listener for lost connections. A command that fails says so itself.
const ignore = () => {};
const libraries = {
  async ioredis() {
    const { Cluster, Redis } = await import("ioredis");
    const client = topology === "cluster" ? new Cluster([seed]) : new Redis({ name: "main", sentinels: [seed] });
    return client.on("error", ignore);
  },
  async "node-redis"() {
    const { createCluster, createSentinel } = await import("redis");
    const client =
      topology === "cluster"
        ? createCluster({ rootNodes: [{ socket: seed }] })
        : createSentinel({ name: "main", sentinelRootNodes: [seed] });
    await client.on("error", ignore).connect();
    return client;
  },
};
const client = await libraries[library]();

// Standard input closes at the end. The short wait leaves some CPU to the servers.
process.stdin.resume();
while (!process.stdin.readableEnded) {
  try {
    console.log(`value ${await client.incr(key)}`);
  } catch (error) {
    console.log(`error ${error.constructor.name}: ${error.message}`);
  }
  await setTimeout(2);
}
process.exit();

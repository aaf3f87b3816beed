"""Increments a key with redis-py until it is told to stop. Usage: TOPOLOGY PORT KEY

Prints a line for each port that it dials, each value that it gets and each error."""

import select
import sys

import redis

topology, port, key = sys.argv[1], int(sys.argv[2]), sys.argv[3]


def report(event, detail):
    print(event, detail, flush=True)


def report_dials(event, arguments):
    if event == "socket.connect":
        report("dial", arguments[1][1])


def is_stopped():
    """Standard input closes at the end. The short wait leaves some CPU to the servers."""
    return select.select([sys.stdin], [], [], 0.002)[0]


sys.addaudithook(report_dials)
client = {
    "plain": lambda: redis.Redis("127.0.0.1", port),
    "cluster": lambda: redis.RedisCluster("127.0.0.1", port),
    "sentinel": lambda: redis.Sentinel([("127.0.0.1", port)]).master_for("main"),
}[topology]()

while not is_stopped():
    try:
        report("value", client.incr(key))
    except (redis.RedisError, redis.exceptions.RedisClusterException) as error:
        report("error", repr(error))

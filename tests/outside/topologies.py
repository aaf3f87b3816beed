"""Throwaway clusters and Sentinel groups. Neither ever starts a failover by itself."""

import contextlib
import itertools
import pathlib
import tempfile

import redis

from servers import eventually, free_port, program, running

NEVER_MS = 600_000


class Node(redis.Redis):
    """A server, and a direct connection to it."""

    def __init__(self, port, process):
        super().__init__("127.0.0.1", port, decode_responses=True, socket_timeout=120)
        self.port, self.process = port, process

    def call(self, *words):
        return self.execute_command(*words)

    def is_primary(self):
        return self.info("replication")["role"] == "master"

    def is_in_sync(self):
        return self.info("replication").get("master_link_status") == "up"

    def cluster_view(self):
        """Each node that this one knows, with its primary and its slots."""
        lines = map(str.split, self.call("CLUSTER", "NODES").splitlines())
        return {fields[0]: (fields[3], fields[8:]) for fields in lines}


@contextlib.contextmanager
def node(kind, *settings, is_sentinel=False):
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        config = pathlib.Path(folder, "conf")
        config.write_text("\n".join(["bind 127.0.0.1", f"port {port}", *settings]))
        if is_sentinel:
            flags, ready = ["--sentinel"], "+monitor"
        else:
            flags, ready = ["--save", "", "--repl-diskless-sync-delay", "0"], "Ready to accept"
        command = [program(kind), config, *flags]
        with running(command, ready) as process, Node(port, process) as started:
            yield started


@contextlib.contextmanager
def cluster(kind):
    """Yields the primary of the lower half of the slots, its replica, and the other primary."""
    buses = [free_port() for _ in range(3)]
    settings = ["cluster-enabled yes", f"cluster-node-timeout {NEVER_MS}"]
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(node(kind, *settings, f"cluster-port {bus}")) for bus in buses]
        primary, replica, other = nodes
        primary.call("CLUSTER", "ADDSLOTSRANGE", 0, 8191)
        other.call("CLUSTER", "ADDSLOTSRANGE", 8192, 16383)
        for epoch, each in enumerate(nodes, 1):
            each.call("CLUSTER", "SET-CONFIG-EPOCH", epoch)
        for (host, _), (guest, bus) in itertools.combinations(zip(nodes, buses, strict=True), 2):
            host.call("CLUSTER", "MEET", "127.0.0.1", guest.port, bus)

        primary_id = primary.call("CLUSTER", "MYID")
        eventually("the meeting", lambda: primary_id in replica.cluster_view())
        replica.call("CLUSTER", "REPLICATE", primary_id)
        eventually("the replica", replica.is_in_sync)
        eventually("one view", lambda: all(agrees(each, replica) for each in nodes))
        yield nodes


def agrees(one, other):
    is_up = "cluster_state:ok" in one.call("CLUSTER", "INFO")
    return is_up and one.cluster_view() == other.cluster_view()


@contextlib.contextmanager
def sentinel_group(kind):
    """Yields a primary, its replica, and a sentinel that knows them as "main"."""
    with node(kind) as primary, node(kind, f"replicaof 127.0.0.1 {primary.port}") as replica:
        eventually("the replica", replica.is_in_sync)
        monitor = f"sentinel monitor main 127.0.0.1 {primary.port} 1"
        patience = f"sentinel down-after-milliseconds main {NEVER_MS}"
        with node(kind, monitor, patience, is_sentinel=True) as sentinel:
            yield primary, replica, sentinel

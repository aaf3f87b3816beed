"""redis-py, ioredis and node-redis, with their default settings, follow a cluster or a Sentinel
group through the proxy, and never dial anything else."""

import contextlib
import pathlib
import subprocess
import sys
import tempfile

import pytest
import redis

from servers import HERE, eventually, free_port, free_ports, proxy
from topologies import cluster, sentinel_group

LIBRARIES = {
    "redis-py": [sys.executable, HERE / "counter.py"],
    "ioredis": ["node", HERE / "counter.js", "ioredis"],
    "node-redis": ["node", HERE / "counter.js", "node-redis"],
}

# Every counter has this hash tag, whose slot is in the lower half.
TAG, SLOT = "{b}", 3300


class Counter:
    """A client, in a process of its own, that increments its key one request at a time."""

    def __init__(self, library, topology, port):
        self.key = f"{TAG}:{library}:{topology}"
        self.command = [*LIBRARIES[library], topology, str(port), self.key]

    def __enter__(self):
        self.log = tempfile.NamedTemporaryFile()
        self.process = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=self.log)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.key, "dialed", self.dialed(), "and failed with", set(self.reported("error")))
        self.log.close()

    def reported(self, event):
        lines = pathlib.Path(self.log.name).read_text().split("\n")[:-1]
        return [line.partition(" ")[2] for line in lines if line.startswith(event)]

    def values(self):
        return [int(value) for value in self.reported("value")]

    def dialed(self):
        return {int(port) for port in self.reported("dial")}

    def await_values(self, count):
        def has_enough():
            assert self.process.poll() is None, f"{self.key} has crashed"
            return len(self.values()) >= count

        eventually(f"{self.key} to go on", has_enough)

    def stop(self):
        """Lets the request in flight finish."""
        self.process.communicate(timeout=120)
        assert self.process.returncode == 0


def await_progress(counters):
    for counter, count in [(counter, len(counter.values())) for counter in counters]:
        counter.await_values(count + 20)


@contextlib.contextmanager
def counting(*clients):
    with contextlib.ExitStack() as stack:
        counters = [stack.enter_context(Counter(*client)) for client in clients]
        await_progress(counters)
        yield counters


@contextlib.contextmanager
def counting_in_cluster(nodes, mode):
    ports = free_ports(16)
    upstream = f"redis+cluster://127.0.0.1:{nodes[0].port}"
    with (
        proxy(upstream, mode, "--node-ports", f"{ports[0]}-{ports[-1]}") as seed,
        counting(*[(library, "cluster", seed) for library in LIBRARIES]) as counters,
    ):
        yield counters
        for counter in counters:
            assert counter.dialed() <= {seed, *ports}, counter.key
            assert len(counter.dialed() - {seed}) >= 2, f"{counter.key} stayed on one node"


def assert_writing_to(primary, counters):
    await_progress(counters)
    for counter in counters:
        counter.stop()
        assert int(primary.get(counter.key)) == counter.values()[-1], counter.key


def assert_exact(counters):
    for counter in counters:
        values = counter.values()
        assert values == list(range(1, len(values) + 1)), counter.key
        assert not counter.reported("error"), counter.key


@pytest.mark.parametrize(("kind", "mode"), [("redis7", "--pool"), ("redis8", "--pool=false")])
def test_counters_stay_exact_while_their_slot_migrates(kind, mode):
    with cluster(kind) as nodes, counting_in_cluster(nodes, mode) as counters:
        source, _, target = nodes
        source_id, target_id = (node.call("CLUSTER", "MYID") for node in (source, target))
        source.config_resetstat()
        target.call("CLUSTER", "SETSLOT", SLOT, "IMPORTING", source_id)
        source.call("CLUSTER", "SETSLOT", SLOT, "MIGRATING", target_id)
        for counter in counters:
            source.migrate("127.0.0.1", target.port, counter.key, 0, timeout=120_000)
            await_progress(counters)
        assert "errorstat_ASK" in source.info("errorstats")

        for node in target, source:
            node.call("CLUSTER", "SETSLOT", SLOT, "NODE", target_id)
        assert_writing_to(target, counters)
        assert "errorstat_MOVED" in source.info("errorstats")
        assert_exact(counters)


@pytest.mark.parametrize(("kind", "mode"), [("valkey", "--pool"), ("redis7", "--pool=false")])
def test_counters_stay_exact_through_a_coordinated_failover(kind, mode):
    with cluster(kind) as nodes, counting_in_cluster(nodes, mode) as counters:
        primary, replica, _ = nodes
        replica.call("CLUSTER", "FAILOVER")
        eventually("the failover", lambda: replica.is_primary() and not primary.is_primary())
        assert_writing_to(replica, counters)
        assert_exact(counters)


@pytest.mark.parametrize(("kind", "mode"), [("redis8", "--pool"), ("valkey", "--pool=false")])
def test_cluster_clients_recover_when_a_primary_is_killed(kind, mode):
    with cluster(kind) as nodes, counting_in_cluster(nodes, mode) as counters:
        primary, replica, _ = nodes
        primary.process.kill()
        primary.process.wait()
        replica.call("CLUSTER", "FAILOVER", "TAKEOVER")
        assert_writing_to(replica, counters)


def has_begun_failover(sentinel):
    """The sentinel refuses until it has heard from the replica."""
    try:
        return sentinel.call("SENTINEL", "FAILOVER", "main")
    except redis.ResponseError as error:
        assert "NOGOODSLAVE" in str(error)
        return False


def port_behind(listen):
    with contextlib.suppress(redis.ConnectionError), redis.Redis("127.0.0.1", listen) as client:
        return client.info("server")["tcp_port"]


@pytest.mark.parametrize(("kind", "mode"), [("redis7", "--pool=false"), ("valkey", "--pool")])
def test_clients_leave_the_old_primary_at_a_sentinel_failover(kind, mode):
    with sentinel_group(kind) as (old, new, sentinel):
        # Or else the sentinel would demote it after some seconds.
        old.call("ACL", "SETUSER", "default", "-slaveof", "-replicaof")
        upstream = f"redis+sentinel://127.0.0.1:{sentinel.port}/main"
        discovery = free_port()
        aware = [(library, "sentinel", discovery) for library in LIBRARIES]
        with (
            proxy(upstream, mode, "--sentinel-listen", f"127.0.0.1:{discovery}") as listen,
            counting(*aware, ("redis-py", "plain", listen)) as counters,
        ):
            eventually("the failover", lambda: has_begun_failover(sentinel))
            eventually("the switch", lambda: port_behind(listen) == new.port)
            at_switch = {counter.key: int(old.get(counter.key)) for counter in counters}
            assert_writing_to(new, counters)

            assert old.is_primary()
            for counter in counters:
                # One request may have been on its way to the old primary already.
                assert int(old.get(counter.key)) - at_switch[counter.key] <= 1, counter.key
                assert counter.dialed() - {discovery} == {listen}, counter.key

"""A write limit loses and repeats no job that a queue has already accepted."""

import json
import subprocess
import sys

import celery
import pytest
import redis

from servers import HERE, eventually, proxy, running, server

LIMIT = 50 * 1024
GUARDS = ["--max-write", str(LIMIT), "--unlink"]


@pytest.fixture(params=["redis7", "redis8", "valkey"])
def ports(request):
    with server(request.param) as direct, proxy(direct, *GUARDS) as guarded:
        yield direct, guarded


def test_celery_runs_every_accepted_job_once(ports):
    direct, guarded = (f"redis://127.0.0.1:{port}" for port in ports)
    database = redis.Redis.from_url(direct)
    with celery.Celery(broker=direct) as before_the_rule:
        before_the_rule.send_task("work", ["oversized", "x" * 2 * LIMIT])
    accepted = ["oversized"]

    # The payloads grow in small steps until one is refused, so the last is just under the limit.
    with celery.Celery(broker=guarded) as producer, pytest.raises(Exception, match="GUARD"):
        for size in range(36_000, LIMIT, 16):
            producer.send_task("work", [str(size), "x" * size], retry=False)
            accepted.append(str(size))
    assert LIMIT - 32 < len(database.lindex("celery", 0)) <= LIMIT

    worker = [sys.executable, "-m", "celery", "-A", "celery_app", "worker", "-P", "solo"]
    worker += ["-l", "info", "--without-mingle"]
    with running(worker, "ready.", BROKER=guarded, PYTHONPATH=str(HERE)):
        eventually("every job", lambda: database.llen("ran") >= len(accepted))
        eventually("every acknowledgement", lambda: not database.exists("celery", "unacked"))
    assert sorted(job.decode() for job in database.lrange("ran", 0, -1)) == sorted(accepted)


def test_bullmq_runs_jobs_with_large_data_and_results_once(ports):
    output = subprocess.check_output(["node", HERE / "bullmq.js", str(ports[1])], timeout=120)
    assert json.loads(output) == {"runs": [1] * 20, "completed": 20}

"""Redis' own Tcl suite and redis-py's suite pass through the proxy exactly as they do directly,
with and without --pool.

PROXY_FLAGS adds flags to the proxy, such as "--max-write 500mb"."""

import collections
import concurrent.futures
import itertools
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile

import pytest
import redis

from servers import HERE, cached, program, proxy, server

# These suites have timing tests of their own, so a file that differs gets further tries.
ATTEMPTS = 3

# Each mode, and how the names of the tests that may differ in it start. MONITOR also shows the
# HELLO of a shared connection, and CLIENT LIST the query buffer of only the client's own.
MODES = {"--pool=false": (), "--pool": ("MONITOR ", "query buffer resized")}

TCL_SKIPS = [
    # These dial other addresses.
    "MULTI / EXEC with REPLICAOF",
    "exec with read commands and stale replica state change",
    "/ASK redirect",
    # This needs the server's process ID to end a fork.
    "SRANDMEMBER with a dict containing long chain",
]
TCL_BASE_PORTS = itertools.count(14000, 40)

# These need a cluster, Sentinel, TLS, modules or a cloud account.
OTHER_SERVERS = "cluster|sentinel|ssl|bloom|json|search|timeseries|credentials"
OTHER_MARKS = "onlycluster or redismod or ssl or replica or cp_integration"


def compare(kind, run, parts):
    """Runs each part through the proxy, on fresh servers; returns how many tests passed.

    `run` returns the tests that passed, and whether none failed. A part with a failure is run
    directly too, to see whether the proxy made the difference."""
    flags = os.environ.get("PROXY_FLAGS", "").split()

    def run_directly(part):
        with server(kind) as port:
            return run(part, port)[0]

    def run_each_way(part):
        expected, faults = None, []
        for mode, excused in MODES.items():
            for attempt in range(ATTEMPTS):
                with server(kind) as upstream, proxy(upstream, mode, *flags) as port:
                    proxied, is_clean = run(part, port)
                if expected is None or attempt > 0:
                    expected = proxied if is_clean and attempt == 0 else run_directly(part)
                differences = (expected - proxied) + (proxied - expected)
                unexcused = [test for test in differences if not test.startswith(excused)]
                if not unexcused:
                    break
                print(f"{part} with {mode} differs in {unexcused}")
            faults += unexcused
            if differences and not unexcused:
                print(f"{part} with {mode} differs, as is known, in {list(differences)}")
            # A part in which nothing passes has nothing to lose.
            if not expected:
                break
        return expected.total(), faults

    program(kind)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        passed, faults = zip(*pool.map(run_each_way, parts), strict=True)
    print(f"{sum(passed)} pass")
    assert not any(faults)
    return sum(passed)


def fetch_redis_source(scratch):
    def output(*command):
        return subprocess.check_output(command, text=True, cwd=scratch)

    places = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
    places = output("apt-get", "indextargets", "--format", places, "Created-By: Packages")
    for folder in ["parts", "lists/partial", "cache"]:
        (scratch / folder).mkdir(parents=True)
    debian = {place for place in places.splitlines() if "debian" in place}
    (scratch / "sources.list").write_text("".join(f"deb-src {place}\n" for place in debian))
    folders = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "parts"}
    folders |= {"State::Lists": "lists", "Cache": "cache"}
    apt = ["apt-get", "-qq", *(f"-oDir::{name}={scratch / at}" for name, at in folders.items())]
    output(*apt, "update")
    output(*apt, "source", "redis")
    [source] = (path for path in scratch.glob("redis-7.0*") if path.is_dir())
    (source / "src/redis-cli").symlink_to(program("redis7").with_name("redis-cli"))
    return source


def test_redis_tcl_suite():
    source = cached("redis-7.0", fetch_redis_source)
    listing = ["tclsh", "tests/test_helper.tcl", "--list-tests"]
    units = subprocess.check_output(listing, cwd=source, text=True).split()

    def run(unit, port):
        command = [*listing[:2], "--host", "127.0.0.1", "--port", str(port), "--single", unit]
        command += ["--durable", "--no-latency", "--dont-clean", "--timeout", "120"]
        command += ["--baseport", str(next(TCL_BASE_PORTS)), "--portcount", "39"]
        command += [word for name in TCL_SKIPS for word in ("--skiptest", name)]
        environment = os.environ | {"TERM": "dumb"}
        done = subprocess.run(
            command, cwd=source, env=environment, capture_output=True, check=False
        )
        output = done.stdout.decode(errors="replace")
        passed = re.findall(r"(?m)^\[ok\]: (.*?)(?: \(\d+ ms\))?$", output)
        return collections.Counter(passed), "All tests passed" in output

    # Each of these counts is that of a direct run.
    assert compare("redis7", run, units) >= 2026


def fetch_redis_py(scratch):
    download = ["download", "--quiet", "--no-deps", "--no-binary", "redis"]
    pip = [sys.executable, "-m", "pip", *download, f"redis=={redis.__version__}"]
    subprocess.run(pip, cwd=scratch, check=True)
    [archive] = scratch.glob("*.tar.gz")
    with tarfile.open(archive) as files:
        files.extractall(scratch, filter="data")
    return scratch / f"redis-{redis.__version__}"


def test_redis_py_suite():
    source = cached(f"redis-py-{redis.__version__}", fetch_redis_py)
    files = [*source.glob("tests/test_*.py"), *source.glob("tests/test_asyncio/test_*.py")]
    files = [file for file in files if not re.search(OTHER_SERVERS, file.name)]
    files.sort(key=lambda file: -file.stat().st_size)

    def run(part, port):
        file, protocol = part
        url = f"redis://127.0.0.1:{port}/0"
        command = [sys.executable, "-m", "pytest", file, f"--protocol={protocol}"]
        command += [f"--redis-url={url}", f"--redis-mod-url={url}", "-m", f"not ({OTHER_MARKS})"]
        command += ["-p", "only_our_server", "-p", "no:cacheprovider"]
        with tempfile.NamedTemporaryFile() as outcomes:
            environment = {"PYTHONPATH": HERE, "SERVER_PORT": str(port)}
            environment |= {"OUTCOMES_FILE": outcomes.name, "PYTHONDONTWRITEBYTECODE": ""}
            environment |= {"PYTHONPYCACHEPREFIX": source / "bytecode"}
            done = subprocess.run(
                command, cwd=source, env=os.environ | environment, capture_output=True, check=False
            )
            outcomes = json.load(outcomes).items()
        passed = (test for test, outcome in outcomes if outcome == "passed")
        is_clean = done.returncode in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        return collections.Counter(f"RESP{protocol} {test}" for test in passed), is_clean

    assert compare("redis8", run, list(itertools.product(files, [2, 3]))) >= 5803

"""Throwaway servers and proxies, and a cache for what the tests fetch."""

import contextlib
import functools
import itertools
import os
import pathlib
import shutil
import socket
import subprocess
import tempfile
import time

HERE = pathlib.Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BINARY = pathlib.Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug/respguard"

# Below the range that the kernel hands out, so that no outgoing connection takes one first.
PORTS = itertools.count(12000)


def eventually(what, check):
    deadline = time.monotonic() + 120
    while not (found := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def free_port():
    while True:
        port = next(PORTS)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def free_ports(count):
    """A range of free ports, none of which `free_port` will hand out."""
    while True:
        ports = [free_port() for _ in range(count)]
        if ports[-1] - ports[0] == count - 1:
            return ports


@functools.cache
def program(kind):
    script = ROOT / "src/demo/get-program.sh"
    return pathlib.Path(subprocess.check_output(["sh", script, kind], text=True).strip())


def cached(name, fetch):
    """The folder that `fetch` unpacks into an empty one, fetched only once."""
    folder = pathlib.Path(os.environ["OUTSIDE_CACHE"]) / name
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            shutil.move(fetch(pathlib.Path(scratch)), folder)
    return folder


@contextlib.contextmanager
def running(command, ready, **environment):
    """Runs `command` in a temporary folder, from when its output holds `ready`."""
    with tempfile.TemporaryDirectory() as folder:
        log = pathlib.Path(folder, "log")
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | {"XDG_STATE_HOME": folder} | environment,
                stdout=output,
                stderr=output,
            )
        try:
            eventually(ready, lambda: ready in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield process
            assert "panicked" not in log.read_text(errors="replace")
        finally:
            process.kill()
            process.wait()


@contextlib.contextmanager
def server(kind):
    port = free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    options += ["--enable-debug-command", "yes", "--enable-protected-configs", "yes"]
    with running([program(kind), *options], "Ready to accept"):
        yield port


@contextlib.contextmanager
def proxy(upstream, *flags):
    """`upstream` is a local port or a URL."""
    port = free_port()
    url = f"127.0.0.1:{upstream}" if isinstance(upstream, int) else upstream
    addresses = ["--upstream", url, "--listen", f"127.0.0.1:{port}"]
    with running([BINARY, "proxy", *addresses, "--admin", "127.0.0.1:0", *flags], "answers"):
        yield port

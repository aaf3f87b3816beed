"""A plugin for redis-py's suite. It skips tests that dial anything but the server under test,
and writes down the outcome of each test that connected to it."""

import json
import os
import sys

import pytest

PORT = int(os.environ["SERVER_PORT"])
LOCAL = (None, "", "127.0.0.1", "localhost")

connected = set()
outcomes = {}
current = None


def audit(event, args):
    if event == "socket.connect" and args[1][:2] == ("127.0.0.1", PORT):
        connected.add(current)
    elif event == "socket.connect" or (event == "socket.getaddrinfo" and args[0] not in LOCAL):
        pytest.skip("dials another address")


sys.addaudithook(audit)


def pytest_runtest_logstart(nodeid):
    global current
    current = nodeid


def pytest_runtest_logreport(report):
    if outcomes.get(report.nodeid, "passed") == "passed":
        outcomes[report.nodeid] = report.outcome


def pytest_sessionfinish():
    with open(os.environ["OUTCOMES_FILE"], "w") as file:
        json.dump({test: outcomes[test] for test in outcomes if test in connected}, file)

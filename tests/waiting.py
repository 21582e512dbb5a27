"""Waiting for servers, browsers and other processes."""

import time

PATIENCE_S = 300
"""Only what hangs takes this long, however busy the machine is."""


def wait_until(condition, seconds=PATIENCE_S):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.1)

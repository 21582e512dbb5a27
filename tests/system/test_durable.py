import os
from threading import Event

from lapdata.system import durable
from tests.waiting import PATIENCE_S, wait_until


def test_early_syncs_hold_no_writer_up_and_do_not_pile_up_on_a_slow_disk(monkeypatch):
    wait_until(lambda: not durable._syncing_early.locked())
    begun, caught_up = [], Event()
    monkeypatch.setattr(os, "sync", lambda: begun.append(1) or caught_up.wait(PATIENCE_S))
    for written in range(1, 5001):
        durable.sync_early(written)
    caught_up.set()
    wait_until(lambda: not durable._syncing_early.locked())
    assert len(begun) == 1

    durable.sync_early(6000)
    wait_until(lambda: len(begun) == 2)

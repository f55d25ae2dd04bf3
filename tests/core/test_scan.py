import threading

import numpy as np

from isotrope._core import scan
from isotrope._core.adapters import EditedRows
from isotrope._core.empty import KeptFeatures
from isotrope._io.containers.arrays import ArrayRows


def test_edits_are_made_in_order_by_the_thread_that_works_on_the_block(monkeypatch):
    monkeypatch.setattr("isotrope._base.threads.allowed_threads", lambda: 2)
    X, editors, taken = np.arange(60.0).reshape(20, 3), {}, []

    def note(_source, block):
        editors[block.start] = threading.get_ident(), block.values.shape[1]
        return block

    def work(block):
        assert editors[block.start] == (threading.get_ident(), 2)
        return block.values

    rows = EditedRows(KeptFeatures(ArrayRows(X), np.array([0, 2])), note)
    scan.scan(rows, work, taken.append, size=4, task="Testing", workers=2)
    assert np.array_equal(np.concatenate(taken), X[:, [0, 2]])
    assert threading.get_ident() not in {thread for thread, _ in editors.values()}

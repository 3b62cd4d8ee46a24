"""Saving, loading and serving with NumPy alone."""

import time

import numpy as np
import pytest
import warpstore
from numpy.testing import assert_allclose, assert_array_equal
from warpstore import ServingTable, Table


def step(table, keys):
    rows, pulled = table.pull(keys)
    table.push(pulled, rows + 1)


def test_a_loaded_table_goes_on_to_the_same_bits(device, tmp_path):
    table = Table(4, warpstore.Adam(), precision="bf16", device=device)
    step(table, [1, 2])
    table.save(tmp_path, metadata={"epoch": 3})
    step(table, [2, 3])
    table.save(tmp_path, "increment")
    loaded = warpstore.load(tmp_path, device=device)
    for each in (table, loaded):
        step(each, [1, 4])
    assert loaded.digest() == table.digest()
    assert warpstore.read_metadata(tmp_path) == {"epoch": 3}


def test_loading_into_a_table_keeps_its_settings(device, tmp_path):
    saved = Table(2, device="cpu")
    saved.assign([1], [[4, 4]])
    saved.save(tmp_path)
    table = Table(2, lr=1, device=device)
    step(table, [2])
    table.load(tmp_path)
    step(table, [1])
    assert_array_equal(table.lookup([1, 2]), [[-1, -1], [0, 0]])


def test_a_failed_load_changes_nothing(device, tmp_path):
    table = Table(2, device=device)
    table.assign([1], [[4, 4]])
    with pytest.raises(warpstore.CheckpointError, match="missing-folder"):
        table.load(tmp_path / "missing-folder")
    Table(3).save(tmp_path)
    with pytest.raises((ValueError, warpstore.CheckpointError), match="dim"):
        table.load(tmp_path)
    assert_array_equal(table.lookup([1]), [[4, 4]])


def test_a_server_takes_up_deltas(device, tmp_path):
    trainer, rows = Table(16, device=device), np.linspace(-1, 1, 16)[None]
    trainer.assign([1], rows)
    trainer.save(tmp_path, "base")
    server = ServingTable(tmp_path, "int8", device=device)
    follower = ServingTable(tmp_path, follow=True, device=device)
    trainer.assign([2], rows)
    trainer.save(tmp_path, "delta", metadata="tuesday")

    assert len(server) == 1
    assert [server.update(), server.update()] == [True, False]
    assert_allclose(server.lookup([2]), rows, atol=2 / 510 + 1e-6)
    deadline = time.monotonic() + 60
    while follower.metadata != "tuesday" and time.monotonic() < deadline:
        time.sleep(0.02)
    assert_allclose(follower.lookup([2]), rows, rtol=1e-6)
    assert (follower.version, follower.error) == (server.version, None)

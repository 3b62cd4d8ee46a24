"""Tables with NumPy alone."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import warpstore
from numpy.testing import assert_allclose, assert_array_equal
from warpstore import Constant, Space, Table


def ones(device, **settings):
    spaces = [Space(2, "user", initializer=Constant(1)), Space(3, "item")]
    return Table(spaces, lr=0.5, device=device, **settings)


def test_a_push_sums_the_gradients_of_a_key(device):
    table = ones(device)
    rows, pulled = table.pull([7, 7, 2**64 - 1])
    assert_array_equal(rows, np.ones((3, 2)))
    table.push(pulled, [[1, 2], [3, 4], [1, 0]])
    assert_array_equal(table.lookup([7, -1, 8]), [[-1, -2], [0.5, 1], [0, 0]])
    assert len(table) == 2
    with pytest.raises(ValueError, match="has had its push"):
        table.push(pulled, rows)


def test_several_pulls_make_one_step(device):
    table = ones(device, optimizer=warpstore.Adagrad())
    (_, first), (_, second) = table.pull([7]), table.pull([7])
    table.push([first, second], [[[1, 1]], [[2, 2]]])
    assert_allclose(table.lookup([7]), [[0.5, 0.5]], rtol=1e-6)
    assert table.stats()["steps"] == 1


def test_bags_of_several_slots(device):
    table = ones(device)
    table.assign([1, 2], [[1, 2], [3, 4]], "user")
    table.assign([1], [[5, 6, 7]], "item")
    keys, expected = [1, 2, 1, 1], [[2, 3, 0, 0, 0], [0, 0, 10, 12, 14]]
    for bags in [{"lengths": [2, 0, 0, 2]}, {"offsets": np.array([0, 2, 2, 2, 4])}]:
        rows = table.lookup_pooled(keys, pooling=["mean", "sum"], **bags)
        assert_array_equal(rows, expected)
    rows, pulled = table.pull_pooled([1], lengths=[1], weights=[2], slots=["item"])
    assert_array_equal(rows, [[10, 12, 14]])
    table.push(pulled, [[1, 1, 1]])
    assert_array_equal(table.lookup([1], slot=1), [[4, 5, 6]])


@pytest.mark.parametrize(
    "keys",
    [
        np.array([3, -5]),
        np.array([3, -5], np.int32),
        np.array([3, 2**64 - 5], np.uint64),
        np.array([-5, 0, 3])[::-2],
        np.frombuffer(b"\0" + np.array([3, -5]).tobytes(), np.int64, offset=1),
        (3, 2**64 - 5),
    ],
)
def test_every_form_of_the_same_keys(device, keys):
    table = ones(device)
    table.assign([3, -5], np.array([[1.0, 3], [2, 4]]).T)
    assert_array_equal(table.lookup(keys), [[1, 2], [3, 4]])


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 3, 4)])
def test_rows_take_the_shape_of_the_keys(device, shape):
    assert ones(device).lookup(np.zeros(shape, np.int64)).shape == (*shape, 2)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda t: t.pull(np.array([1.0])), TypeError, "ids has dtype float64"),
        (lambda t: t.pull(np.array([1], ">i8")), TypeError, "dtype >i8"),
        (lambda t: t.pull(np.array(["a"])), TypeError, "dtype <U1"),
        (lambda t: t.pull([1.5]), TypeError, "list of integers"),
        (lambda t: t.pull(None), TypeError, "not NoneType"),
        (lambda t: t.pull([2**64]), ValueError, "out of range"),
        (lambda t: t.pull([1], 2), ValueError, "slot 2"),
        (lambda t: t.pull([1], "shop"), ValueError, "shop"),
        (lambda t: t.assign([1], [[1, 2, 3]]), ValueError, r"shape \[1, 3\]"),
        (lambda t: t.pull_pooled([1]), ValueError, "lengths or offsets"),
        (lambda t: t.pull_pooled([1], lengths=[1, 1]), ValueError, "bags hold 2"),
        (lambda t: t.pull_pooled([1], lengths=[0, 0]), ValueError, "bags hold 0"),
        (lambda t: t.pull_pooled([1], offsets=[0, 2, 1]), ValueError, "decrease"),
        (
            lambda t: t.pull_pooled([1], lengths=np.array([2**32 + 1, 0])),
            ValueError,
            "out of range",
        ),
        (
            lambda t: t.pull_pooled([1], lengths=np.array([2, -1], np.int32)),
            ValueError,
            "lengths holds -1",
        ),
        (
            lambda t: t.pull_pooled([1], lengths=[1, 0], weights=[1, 2]),
            ValueError,
            "weights has shape",
        ),
        (lambda t: t.set_lr(-1), ValueError, "rate"),
    ],
)
def test_a_bad_argument_is_named_and_changes_nothing(device, call, error, words):
    table = ones(device)
    with pytest.raises(error, match=words):
        call(table)
    assert len(table) == 0


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"spaces": 10_000}, ValueError, "dim"),
        ({"lr": float("nan")}, ValueError, "learning rate"),
        ({"precision": "f8"}, ValueError, "f8"),
        ({"optimizer": "adam"}, TypeError, "optimizer"),
        ({"device": "tpu"}, ValueError, "tpu"),
        ({"device": "cuda:99"}, warpstore.Error, "CUDA"),
    ],
)
def test_a_bad_setting_is_named(settings, error, words):
    with pytest.raises(error, match=words):
        Table(**{"spaces": 2, **settings})


def test_a_refused_gradient_leaves_the_handle(device):
    table = ones(device)
    _, pulled = table.pull([1, 2, 3])
    with pytest.raises(ValueError, match=r"gradient has shape \[2, 3\]"):
        table.push(pulled, np.ones((2, 3)))
    table.push(pulled, np.ones((3, 2), np.float16))
    assert_array_equal(table.lookup([1]), [[0.5, 0.5]])


def test_a_fault_is_reported_once(device):
    table = ones(device)
    table.push(table.pull([1])[1], [[np.nan, 0]])
    with pytest.raises(warpstore.FaultError, match="1 skipped"):
        table.check()
    assert_array_equal(table.lookup([1]), [[1, 1]])


def test_erasing_evicting_and_exporting(device):
    table = ones(device, track_usage=True)
    for key in [9, 3, 5, 4]:
        table.push(table.pull([key])[1], [[key, 0]])
    table.erase([5])
    assert table.evict(keep=2) == 1
    assert table.contains([9, 3, 5, 4]).tolist() == [False, True, False, True]
    keys, rows = table.export("user")
    assert_array_equal(keys, [3, 4])
    assert_array_equal(rows, [[-0.5, 1], [-1, 1]])
    assert table.export("item")[1].shape == (0, 3)


def test_rates_and_freezing(device):
    table = ones(device)
    table.set_lr(0.25, "user")
    table.set_rate_factor(2)
    table.push(table.pull([1])[1], [[1, 1]])
    table.set_frozen(True, "user")
    table.push(table.pull([1, 2])[1], np.ones((2, 2)))
    assert_array_equal(table.lookup([1, 2]), [[0.5, 0.5], [0, 0]])


def test_the_settings_of_a_space_take_effect(device):
    space = Space(1, initializer=Constant(1), clip_value=2, padding_key=-1, min_count=2)
    table = Table(space, lr=1, device=device)
    table.push(table.pull([5, 5, 6, -1, -1])[1], np.full((5, 1), 100.0))
    keys, rows = table.export()
    assert (keys.tolist(), rows.tolist()) == ([5], [[-1]])


def test_a_pickled_table_is_the_same(device):
    table = ones(device, optimizer=warpstore.Adam())
    table.push(table.pull([1])[1], [[1, 2]])
    copy = pickle.loads(pickle.dumps(table))
    assert (copy.digest(), copy.config) == (table.digest(), table.config)


def test_threads_share_a_table(device):
    table = ones(device)

    def step(_):
        table.push(table.pull([1])[1], [[1, 0]])
        return table.lookup([1])[0, 1]

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(step, range(200))) == {1}
    assert_array_equal(table.lookup([1]), [[-99, 1]])


def test_a_refused_push_uses_up_no_handle(device):
    table, other = (warpstore.Table(2, device=device) for _ in range(2))
    a, b, foreign = (each.pull([1])[1] for each in (table, table, other))
    good = np.ones((1, 2), np.float32)
    for second, gradient, reason in [
        (b, good[:, :1], "shape"),
        (a, good, "twice"),
        (foreign, good, "another table"),
    ]:
        with pytest.raises(ValueError, match=reason):
            table.push([a, second], [good, gradient])
    table.push([a, b], [good, good])
    assert table.stats()["steps"] == 1


def test_large_steps_add_up_whether_or_not_they_are_sorted_ahead(device):
    table = Table(1, lr=1.0, device=device)
    table.assign(np.arange(8), np.zeros((8, 1), np.float32))
    keys, gradient = np.arange(2**19) % 8, np.full((2**19, 1), -1, np.float32)
    for pulls in (1, 1, 2, 1):
        table.push([table.pull(keys)[1] for _ in range(pulls)], [gradient] * pulls)
    assert (table.lookup(np.arange(8)) == 5 * 2**16).all()

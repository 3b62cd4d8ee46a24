"""The settings in a collection's configs, which may be TorchRec's."""

import inspect
from collections.abc import Sequence
from typing import Any

from torch.nn import init

from .._settings import Constant, Initializer, Normal, Precision, Uniform

PRECISIONS: dict[str, Precision] = {"FP32": "f32", "BF16": "bf16", "FP16": "f16"}


def pooling(table: Any) -> str:
    """`sum`, `mean`, or the name of another."""
    return str(getattr(table.pooling, "name", table.pooling)).lower()


def precision(tables: Sequence[Any]) -> Precision:
    """What the `data_type` of all tables stands for."""
    names = {t.data_type.name if hasattr(t, "data_type") else "FP32" for t in tables}
    if len(names) > 1 or not names <= PRECISIONS.keys():
        raise ValueError(
            f"the tables have the data_type {sorted(names)}, but need the same one of "
            f"{list(PRECISIONS)}: or give the collection a precision"
        )
    return PRECISIONS[names.pop() if names else "FP32"]


def initializer(table: Any) -> Initializer | None:
    """What a table's `init_fn` stands for."""
    given = getattr(table, "init_fn", None)
    if given is None:
        return None
    function = getattr(given, "func", given)
    if function is init.zeros_ or function is init.ones_:
        return Constant(float(function is init.ones_))
    if function in (init.uniform_, init.normal_, init.constant_):
        values = {k: p.default for k, p in inspect.signature(given).parameters.items()}
        if function is init.constant_:
            return Constant(values["val"])
        if function is init.normal_:
            return Normal(values["mean"], values["std"])
        return Uniform(values["a"], values["b"])
    raise ValueError(
        f"rows are made one by one, so the init_fn of {table.name!r} must be torch's "
        "uniform_, normal_, constant_, zeros_ or ones_, or a partial of one: "
        "or give the collection an initializer"
    )

"""The settings of tables, and their form in a checkpoint's manifest."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

Precision = Literal["f32", "bf16", "f16"]
Eviction = Literal["least_recent", "least_frequent"]


@dataclass(frozen=True)
class Sgd:
    """`w -= lr * g`, where `g` is the sum of a key's gradients in one step."""


@dataclass(frozen=True)
class Adagrad:
    """torch's Adagrad, with a sum of squares for each coordinate."""

    eps: float = 1e-10
    initial_accumulator: float = 0.0


@dataclass(frozen=True)
class RowwiseAdagrad:
    """Adagrad with one sum for each row, which grows by the mean of the squares."""

    eps: float = 1e-8
    initial_accumulator: float = 0.0


@dataclass(frozen=True)
class Adam:
    """torch's SparseAdam."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8


@dataclass(frozen=True)
class Constant:
    """New rows have this value in every coordinate."""

    value: float = 0.0


@dataclass(frozen=True)
class Uniform:
    """New rows have coordinates that are uniform in `(low, high]`."""

    low: float
    high: float


@dataclass(frozen=True)
class Normal:
    """New rows have normal coordinates."""

    mean: float = 0.0
    std: float = 1.0


Optimizer = Sgd | Adagrad | RowwiseAdagrad | Adam
Initializer = Constant | Uniform | Normal

DEFAULT_OPTIMIZER = Sgd()
DEFAULT_LR = 0.01


@dataclass(frozen=True)
class Space:
    """A key space: rows of `dim` numbers, with settings of their own.

    Without an `initializer`, rows start uniform within `1 / sqrt(dim)`. `optimizer`,
    `lr` and `min_count` replace the table's. `clip_value` or `clip_norm` bounds each
    key's gradient. The `padding_key` reads as zeros, and is never stored.
    """

    dim: int
    name: str | None = None
    _: KW_ONLY
    initializer: Initializer | None = None
    optimizer: Optimizer | None = None
    lr: float | None = None
    weight_decay: float = 0.0
    decoupled_weight_decay: float = 0.0
    clip_value: float | None = None
    clip_norm: float | None = None
    padding_key: int | None = None
    min_count: int | None = None
    frozen: bool = False


def table_config(
    spaces: int | Space | Sequence[int | Space],
    optimizer: Optimizer,
    lr: float,
    *,
    slots: Sequence[int] | None = None,
    seed: int = 0,
    precision: Precision = "f32",
    memory_limit: int | None = None,
    eviction: Eviction | None = None,
    track_usage: bool = False,
    min_count: int = 1,
) -> dict[str, Any]:
    """The arguments of `Table` as a manifest has them."""
    listed = list(spaces) if isinstance(spaces, Iterable) else [spaces]
    plain = {"optimizer": _optimizer(optimizer), "learning_rate": lr}
    return {
        "accessor": {"plain": plain},
        "spaces": [_space(s if isinstance(s, Space) else Space(s)) for s in listed],
        "slots": list(range(len(listed)) if slots is None else slots),
        "seed": seed,
        "precision": precision,
        "memory_limit": memory_limit,
        "eviction": eviction,
        "track_usage": track_usage,
        "min_count": min_count,
    }


def _space(space: Space) -> dict[str, Any]:
    bounds = {"value": space.clip_value, "norm": space.clip_norm}
    clip = {kind: bound for kind, bound in bounds.items() if bound is not None}
    if len(clip) > 1:
        raise ValueError("a key space takes clip_value or clip_norm, but not both")
    padding = space.padding_key
    if padding is not None and padding < 0:
        padding = int(padding) + 2**64
    return {
        "dim": space.dim,
        "name": space.name,
        "initializer": _initializer(space.initializer),
        "optimizer": None if space.optimizer is None else _optimizer(space.optimizer),
        "learning_rate": space.lr,
        "weight_decay": space.weight_decay,
        "decoupled_weight_decay": space.decoupled_weight_decay,
        "clip": clip or None,
        "padding_key": padding,
        "min_count": space.min_count,
        "frozen": space.frozen,
    }


def _optimizer(optimizer: Optimizer) -> object:
    match optimizer:
        case Sgd():
            return "sgd"
        case Adagrad(eps, first):
            return {"adagrad": {"epsilon": eps, "initial_accumulator": first}}
        case RowwiseAdagrad(eps, first):
            return {"rowwise_adagrad": {"epsilon": eps, "initial_accumulator": first}}
        case Adam(betas, eps):
            return {"adam": {"betas": betas, "epsilon": eps}}
    raise TypeError(
        f"the optimizer is {optimizer!r}, but must be warpstore's "
        "Sgd(), Adagrad(), RowwiseAdagrad() or Adam()"
    )


def _initializer(initializer: Initializer | None) -> object:
    match initializer:
        case None:
            return None
        case Constant(value):
            return {"constant": value}
        case Uniform(low, high):
            return {"uniform": {"low": low, "high": high}}
        case Normal(mean, std):
            return {"normal": {"mean": mean, "std": std}}
    raise TypeError(
        f"the initializer is {initializer!r}, but must be warpstore's "
        "Constant, Uniform or Normal"
    )

"""Checks whole numbers, so that an error names the argument."""

import operator


def unsigned(what: str, value: int, bits: int = 64) -> int:
    """`value`, which must fit an unsigned integer of so many bits."""
    try:
        value = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} is {value!r}, but must be an integer") from None
    if not 0 <= value < 1 << bits:
        limit = "must not be negative" if value < 0 else f"must be below 2**{bits}"
        raise ValueError(f"{what} is {value}, but {limit}")
    return value

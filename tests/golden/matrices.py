"""Writes tests/cases/matrices/.

Usage: python tests/golden/matrices.py

It needs numpy, safetensors and ml_dtypes.
"""

import pickle
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn
from safetensors.numpy import save_file

CASES = Path(__file__).resolve().parent.parent / "cases" / "matrices"
MATRIX = np.arange(6).reshape(2, 3) * 25


def write_npy() -> None:
    """Each type and order of MATRIX, and arrays that are refused."""
    for name in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]:
        np.save(CASES / name, MATRIX.astype(name))
    np.save(CASES / "big_endian", MATRIX.astype(">f4"))
    np.save(CASES / "by_column", np.asfortranarray(MATRIX.astype(">i2")))
    with open(CASES / "version_3.npy", "wb") as file:
        np.lib.format.write_array(file, MATRIX, version=(3, 0))
    np.save(CASES / "mask", np.array([True, False, True]))
    np.save(CASES / "cube", np.zeros((1, 2, 3), "u1"))
    np.save(CASES / "objects", np.array([[1], [2, 3]], object))
    np.save(CASES / "records", np.zeros(1, [("id", "i4"), ("x", "f4", (2,))]))
    np.save(CASES / "text", np.array(["ab"]))
    np.savez(CASES / "archive", x=MATRIX)
    (CASES / "array.pkl").write_bytes(pickle.dumps(MATRIX, protocol=4))


def write_safetensors() -> None:
    """MATRIX alone, and floats near ties together with what they round to."""
    matrix = {"x": MATRIX.astype(bfloat16)}
    save_file(matrix, CASES / "one.safetensors", metadata={"format": "pt"})
    save_file({"x": MATRIX.astype(float8_e4m3fn)}, CASES / "fp8.safetensors")
    ties = [1 + 2.0**-11, 1 + 3 * 2.0**-11, 1 + 2.0**-8, 2.0**-25, 3 * 2.0**-25]
    near = np.outer(ties, [1, 1 + 2.0**-40, 1 - 2.0**-40, -1, -1 - 2.0**-40])
    others = [0.0, -0.0, 0.1, 1e-60, -1e-60, 65519.9, np.inf, -np.inf]
    f64 = np.concatenate([near.ravel(), others])
    f32 = f64.astype("f4")
    rounded = {"f16": f64.astype("f2"), "bf16_of_f32": f32.astype(bfloat16)}
    save_file({"f64": f64, "f32": f32, **rounded}, CASES / "rounding.safetensors")


if __name__ == "__main__":
    CASES.mkdir(exist_ok=True)
    write_npy()
    write_safetensors()

"""Writes tests/cases/parquet/ and records in parquet.json what pyarrow reads.

Usage: python tests/golden/parquet.py SHARED_DATA

It needs pyarrow, pandas and xxhash. A column's digest is the XXH3-64 of its
rows, each ended by a newline: the row's items joined by `|`, without nulls and
NaNs, and without the ASCII white space around each.
"""

import json
import math
import sys
import uuid
from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

TESTS = Path(__file__).resolve().parent.parent
CASES = TESTS / "cases" / "parquet"
NANOS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# What Rust's `trim_ascii` removes.
SPACE = b" \t\n\f\r"


def write(name: str, columns: dict[str, Any], **options: Any) -> None:
    lean = {"compression": "none", "store_schema": False, "write_statistics": False}
    pq.write_table(pa.table(columns), CASES / f"{name}.parquet", **lean | options)


def decimals(kind: Any, *values: str) -> Any:
    return pa.array([*map(Decimal, values), None], kind)


def write_types() -> None:
    ids = [uuid.UUID(int=0x0123456789ABCDEF << 60).bytes, bytes(16), b"\xff" * 16]
    columns = {
        "string": [" a b ", "", "é", None],
        "binary": [b"a", b"more than sixteen bytes", b"b", None],
        "fixed": pa.array([b"ab", b"cd", b"ab", None], pa.binary(2)),
        "json": pa.array(['{"a":1}', "2", "[]", None], pa.json_()),
        "uuid": pa.array([*ids, None], pa.uuid()),
        "bool": [True, False, True, None],
        "null": pa.nulls(4),
        "i8": pa.array([-128, 0, 127, None], pa.int8()),
        "i64": [-(2**63), 0, 2**63 - 1, None],
        "u32": pa.array([2**32 - 1, 0, 1, None], pa.uint32()),
        "u64": pa.array([2**64 - 1, 0, 1, None], pa.uint64()),
        "f16": np.array([0.1, -2, 65504, math.nan], np.float16),
        "f32": pa.array([0.1, -0.0, 1e20, None], pa.float32()),
        "f64": [1e-7, 1.0, math.nan, None],
        "decimal": decimals(pa.decimal128(9, 2), "12.50", "-0.05", "0"),
        "wide": decimals(pa.decimal256(50, 3), "9" * 45, "-0.001", "-" + "8" * 44),
        "date": [date(2024, 1, 31), date(1600, 2, 29), date(1969, 12, 31), None],
        "time_ms": pa.array([0, 43_200_500, 86_399_999, None], pa.time32("ms")),
        "time_ns": pa.array([1, 1000, 10**9, None], pa.time64("ns")),
        "stamp_ms": pa.array([1_706_702_400_000, -1, 0, None], pa.timestamp("ms")),
        "stamp_us": pa.array([1, -500_000, 0, None], pa.timestamp("us", "Asia/Tokyo")),
        "stamp_ns": pa.array([2**62, -1, 0, None], pa.timestamp("ns")),
    }
    write("types", columns, use_dictionary=False)
    legacy = {
        "int96": columns["stamp_ns"],
        "decimal32": columns["decimal"],
        "decimal64": decimals(pa.decimal128(18, 0), "-7", "9" * 18, "0"),
    }
    options = {"use_deprecated_int96_timestamps": True}
    write("legacy", legacy, store_decimal_as_integer=True, **options)


def write_nested() -> None:
    entries = [[("a", 1), ("b", None)], None, [], [("c", 3)]]
    columns = {
        "list": [["a", None, "b"], None, [], ["c"]],
        "lists": [[[1, 2], None, [], [None, 3]], [], None, [[4]]],
        "map": pa.array(entries, pa.map_(pa.string(), pa.int32())),
        "struct": [{"a": 1, "b": ["x", "y"]}, None, {"a": None, "b": []}, {"a": 2}],
        "structs": [[{"a": 1.5}, None, {"a": None}], None, [], [{"a": 2.0}]],
    }
    write("nested", columns)


def write_layouts() -> None:
    rows = range(12)
    texts = [None if row % 5 == 3 else f"id{row % 9}" for row in rows]
    for codec in ["snappy", "zstd", "gzip", "lz4", "brotli"]:
        write(codec, {"text": texts}, compression=codec, write_page_checksum=True)
    # Several pages in each group, and a dictionary that the later ones give up.
    columns = {"text": texts, "list": [[*range(row % 3)] for row in rows]}
    pages = {"write_batch_size": 2, "data_page_size": 1, "row_group_size": 7}
    write("groups", columns, dictionary_pagesize_limit=1, **pages)
    encodings = {
        "prefixes": "DELTA_BYTE_ARRAY",
        "lengths": "DELTA_LENGTH_BYTE_ARRAY",
        "number": "DELTA_BINARY_PACKED",
    }
    write(
        "delta",
        {"prefixes": texts, "lengths": texts, "number": [*rows], "plain": texts},
        use_dictionary=False,
        column_encoding=encodings,
        data_page_version="2.0",
    )
    write("empty", {"text": pa.array([], pa.string())})
    frame = pd.DataFrame({"label": [1, 0, 1]}, index=[7, 3, 5])
    table = pa.Table.from_pandas(frame)
    write("pandas_index", dict(zip(table.column_names, table.columns, strict=True)))


def clock(nanos: int) -> str:
    seconds, fraction = divmod(nanos, 10**9)
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    digits = f"{fraction:09}".removesuffix("000").removesuffix("000")
    return f"{text}.{digits}" if fraction else text


def spell(scalar: Any) -> bytes | None:
    kind = scalar.type
    if pa.types.is_timestamp(kind):
        days, nanos = divmod(scalar.value * NANOS[kind.unit], 86_400 * 10**9)
        return f"{date(1970, 1, 1) + timedelta(days)} {clock(nanos)}".encode()
    if pa.types.is_time(kind):
        return clock(scalar.value * NANOS[kind.unit]).encode()
    value = scalar.as_py()
    if pa.types.is_floating(kind):
        if math.isnan(value):
            return None
        width = np.float64 if kind == pa.float64() else np.float32
        return np.format_float_positional(width(value + 0.0), trim="-").encode()
    if isinstance(value, bool):
        return b"true" if value else b"false"
    if isinstance(value, Decimal):
        return f"{value:f}".encode()
    return value if isinstance(value, bytes) else str(value).encode()


def leaves(name: str, kind: Any, rows: list[list[Any]]) -> Iterator[tuple[str, str]]:
    """The name and digest of each leaf. A row is a list of scalars of `kind`."""
    rows = [[item for item in row if item.is_valid] for row in rows]
    if pa.types.is_struct(kind):
        for at, field in enumerate(kind):
            inner = [[item[at] for item in row] for row in rows]
            yield from leaves(f"{name}.{field.name}", field.type, inner)
    elif pa.types.is_nested(kind):
        inner = [[it for item in row for it in item.values] for row in rows]
        yield from leaves(name, kind.field(0).type, inner)
    else:
        digest = xxhash.xxh3_64()
        for row in rows:
            texts = [text.strip(SPACE) for text in map(spell, row) if text is not None]
            digest.update(b"|".join(texts) + b"\n")
        yield name, digest.hexdigest()


def describe(path: Path) -> dict[str, Any]:
    table = pq.ParquetFile(path).read()
    columns: dict[str, str] = {}
    for field, column in zip(table.schema, table.columns, strict=True):
        columns.update(leaves(field.name, field.type, [[item] for item in column]))
    return {"rows": table.num_rows, "columns": columns}


def describe_all(root: Path, *folders: str) -> dict[str, Any]:
    paths = [path for it in folders for path in sorted((root / it).glob("*.parquet"))]
    return {path.relative_to(root).as_posix(): describe(path) for path in paths}


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    CASES.mkdir(parents=True, exist_ok=True)
    write_types()
    write_nested()
    write_layouts()
    golden = {
        "library": f"pyarrow {pa.__version__}",
        "shared": describe_all(Path(sys.argv[1]), "parquet-testing", "parquet"),
        "cases": describe_all(CASES.parent, "parquet"),
    }
    Path(__file__).with_suffix(".json").write_text(json.dumps(golden, indent=1) + "\n")


if __name__ == "__main__":
    main()

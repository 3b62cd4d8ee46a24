"""A table's checkpoint as one block of bytes, which is an uncompressed zip file."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import _native


def pack(table: _native.Table) -> memoryview:
    """A full save. It passes through the temporary folder."""
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(packed, "w") as files:
        table.save(folder, "full", None)
        for path in sorted(Path(folder).iterdir()):
            # A bare entry has a fixed date in place of the file's.
            entry = files.open(zipfile.ZipInfo(path.name), "w", force_zip64=True)
            with entry, path.open("rb") as file:
                shutil.copyfileobj(file, entry)
    return packed.getbuffer()


@contextmanager
def unpacked(packed: memoryview) -> Iterator[str]:
    """A temporary folder with the checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            with zipfile.ZipFile(io.BytesIO(packed)) as files:
                files.extractall(folder)
        except zipfile.BadZipFile as error:
            message = f"the saved table is damaged: {error}"
            raise _native.CheckpointError(message) from error
        yield folder

"""A table's checkpoint as one block of bytes, which is an uncompressed zip file."""

import io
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
            files.write(path, path.name)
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

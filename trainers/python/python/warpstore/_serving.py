"""Read-only tables, which take up a trainer's saves while they answer lookups."""

import json
import os
from typing import Any, Literal

from . import _native
from ._reader import Reader
from ._table import Folder

Encoding = Literal["f32", "f16", "bf16", "int8", "int4"]


class ServingTable(Reader):
    """A saved table without its optimizer state, kept in the bits of `encoding`.

    With `follow`, a thread takes up each new save to the folder. Any number of threads
    may look up meanwhile, and each call sees one version.
    """

    def __init__(
        self,
        folder: Folder,
        encoding: Encoding = "f32",
        *,
        follow: bool = False,
        device: object = None,
    ) -> None:
        self._folder = os.path.abspath(folder)
        open_table = _native.Table.follow if follow else _native.Table.serve
        super().__init__(open_table(self._folder, encoding, device))

    def update(self, folder: Folder | None = None) -> bool:
        """Takes up its folder's checkpoint, or another's. Returns whether it is new."""
        return self._native.update(self._folder if folder is None else folder)

    @property
    def version(self) -> int:
        """A number that grows with each update."""
        return self._native.version()

    @property
    def metadata(self) -> Any:
        """What the trainer saved with the version being served."""
        return json.loads(self._native.metadata())

    @property
    def error(self) -> str | None:
        """Why a table that follows its folder is behind, if it is."""
        return self._native.error()

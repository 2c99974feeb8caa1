"""`File`: a tool's parameter or result whose bytes travel through the store."""

import asyncio
import mimetypes
import os
from collections.abc import AsyncIterable, AsyncIterator
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import core_schema

from toolfleet.store.spool import Source, Spool
from toolfleet_contracts.stored import BINARY, MAX_FILE_NAME_BYTES, NOT_A_REF, Ref, is_media_type, name_problem

MARK = "A file: the `ref` of an upload or of an earlier result."
_DETAILS = {"name": "string", "media_type": "string", "bytes": "integer", "sha256": "string"}


class File:
    """A file that a tool takes or returns.

    Make one from bytes, a `Path`, an open binary file or an iterable of bytes. They are copied at once, to disk if
    the file is large, so the source may be removed afterwards. In an async handler, prefer `await File.from_stream`.
    """

    __slots__ = ("_ref", "_spool")

    def __init__(self, source: Source, *, name: str | None = None, media_type: str | None = None) -> None:
        self._spool: Spool | None = Spool.of(source)
        self._ref = _tidy_ref(self._spool, name or name_of(source), media_type)

    @classmethod
    async def from_stream(
        cls, source: Source | AsyncIterable[bytes], *, name: str | None = None, media_type: str | None = None
    ) -> "File":
        """As `File(...)`, without blocking the event loop. It also takes an async iterable of bytes."""
        spool = await Spool.of_stream(source)
        return _file(_tidy_ref(spool, name or name_of(source), media_type), spool)

    @property
    def name(self) -> str:
        """It has no folder in it. The sender chose it and `media_type`, so trust neither."""
        return self._ref.file_name

    @property
    def media_type(self) -> str:
        return self._ref.media_type

    @property
    def size(self) -> int:
        return self._ref.size

    @property
    def sha256(self) -> str:
        return self._ref.sha256

    async def read(self) -> bytes:
        """All of it, in memory."""
        with self.open() as file:
            return await asyncio.to_thread(file.read)

    def chunks(self) -> AsyncIterator[bytes]:
        """Its bytes, a megabyte at a time."""
        return self._here().chunks()

    def open(self) -> BinaryIO:
        """A binary file that can be read and seeked, for plain handlers and for libraries."""
        return self._here().open()

    def __repr__(self) -> str:
        return f"<File {self.name!r} of {self.size} bytes>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self._ref == other._ref

    def __hash__(self) -> int:
        return hash(self._ref)

    def _here(self) -> Spool:
        if self._spool is None:
            raise RuntimeError("only the handler gets a file's bytes; a hook has its name, media_type, size and sha256")
        return self._spool

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        as_json = core_schema.plain_serializer_function_ser_schema(_refuse_json, when_used="json")
        return core_schema.no_info_plain_validator_function(_from_argument, serialization=as_json)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        details = {name: {"type": [kind, "null"]} for name, kind in _DETAILS.items()}
        whole = {"type": "object", "properties": {"ref": {"type": "string"}, **details}, "required": ["ref"]}
        return {"anyOf": [{"type": "string", "description": MARK}, whole | {"additionalProperties": False}]}


def _refuse_json(_: File) -> None:
    """So that a model which holds a file is dumped as Python values, among which the file can be found and stored."""
    raise ValueError("a File becomes JSON only as part of a tool's result")


def _from_argument(value: Any) -> File:
    if isinstance(value, File):
        return value
    given = value if isinstance(value, dict) else {"ref": value}
    if (ref := Ref.parse(given.get("ref"))) is None:
        raise ValueError(NOT_A_REF)
    if altered := [key for key, true in ref.as_file().items() if given.get(key) not in (None, true)]:
        raise ValueError(f"its {altered[0]} is not that of its ref; pass the ref alone")
    return _file(ref, None)


def _file(ref: Ref, spool: Spool | None) -> File:
    file = File.__new__(File)
    file._ref, file._spool = ref, spool
    return file


def name_of(source: object) -> str:
    path = source if isinstance(source, os.PathLike) else getattr(source, "name", None)
    return Path(path).name if isinstance(path, str | os.PathLike) else ""


def media_type_of(name: str) -> str:
    media_type, encoding = mimetypes.guess_type(name)
    return media_type if media_type and not encoding and is_media_type(media_type) else BINARY


def _tidy_ref(spool: Spool, name: str, media_type: str | None) -> Ref:
    """A bad name is corrected, not refused: an error after the tool's effect would make the outcome unknown."""
    name = "".join(c if c.isprintable() else "_" for c in str(name).replace("\\", "/").rpartition("/")[2])
    name = name.encode()[-MAX_FILE_NAME_BYTES:].decode(errors="ignore")
    name = "file" if name_problem(name) else name
    media_type = str(media_type).partition(";")[0].strip()
    return Ref(spool.size, spool.sha256, media_type if is_media_type(media_type) else media_type_of(name), name)


# For the worker. As methods, these would be part of what a tool's author sees.
def ref_of(file: File) -> Ref:
    return file._ref


def spool_of(file: File) -> Spool | None:
    return file._spool


def attach(file: File, spool: Spool | None) -> None:
    file._spool = spool

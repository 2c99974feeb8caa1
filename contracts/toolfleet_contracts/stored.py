"""Results, images and files that travel by reference, and the built-in tools that read them."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolfleet_contracts.reply import Stored

READ_TOOL = "toolfleet_read"
FETCH_TOOL = "toolfleet_fetch"
JSON = "application/json"
BINARY = "application/octet-stream"
MAX_FILE_NAME_BYTES = 255
NOT_A_REF = "is not a ref; pass the `ref` of a stored result or a file, whole and unchanged"
REF = re.compile(r"ref_[\w-]{52,600}", re.ASCII)
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,60}/[\w.+-]{1,100}", re.ASCII)
_UNTRUSTED_RESULT, _TRUSTED_RESULT, _FILE = 1, 2, 3


class Ref(NamedTuple):
    """What a ref says of its object. Only toolfleet may rely on this: to callers a ref is opaque.

    The object's place in the store is a hash of its owner and its whole ref. So a ref that is altered, or used by
    somebody else, leads nowhere, and what it says of an object that it does lead to is true.
    """

    size: int
    sha256: str
    media_type: str = JSON
    name: str | None = None
    """None for a result."""
    trusted: bool = False

    def __str__(self) -> str:
        kind = _FILE if self.name is not None else _TRUSTED_RESULT if self.trusted else _UNTRUSTED_RESULT
        about = "" if self.name is None else f"{self.media_type} {self.name}"
        packed = bytes.fromhex(self.sha256) + bytes([kind]) + self.size.to_bytes(6) + about.encode()
        return "ref_" + urlsafe_b64encode(packed).decode().rstrip("=")

    @classmethod
    def parse(cls, text: object) -> "Ref | None":
        """None unless it has a ref's form."""
        if not (isinstance(text, str) and REF.fullmatch(text)):
            return None
        try:
            packed = urlsafe_b64decode(text[4:] + "==")
            media_type, _, name = packed[39:].decode().partition(" ")
        except ValueError:
            return None
        ref = cls(int.from_bytes(packed[33:39]), packed[:32].hex(), trusted=packed[32] == _TRUSTED_RESULT)
        if packed[32] == _FILE:
            if name_problem(name) or not is_media_type(media_type):
                return None
            ref = ref._replace(media_type=media_type, name=name)
        return ref if str(ref) == text else None

    @property
    def file_name(self) -> str:
        return self.name or "result.json"

    def as_stored(self) -> Stored:
        return Stored(ref=str(self), bytes=self.size, media_type=self.media_type, sha256=self.sha256)

    def as_file(self) -> dict[str, Any]:
        """How a file appears in arguments and results."""
        about = {"name": self.file_name, "media_type": self.media_type, "bytes": self.size, "sha256": self.sha256}
        return {"ref": str(self), **about}


def name_problem(name: str) -> str | None:
    if not name.isprintable() or any(mark in name for mark in "/\\") or name.strip() in ("", ".", ".."):
        return "must be a plain file name, with no folder, slash or control character"
    return f"may have at most {MAX_FILE_NAME_BYTES} bytes" if len(name.encode()) > MAX_FILE_NAME_BYTES else None


def is_media_type(text: object) -> bool:
    return isinstance(text, str) and _MEDIA_TYPE.fullmatch(text) is not None


def files_in(value: Any) -> Iterator[Ref]:
    """The files that a JSON value holds."""
    if isinstance(value, dict) and (ref := Ref.parse(value.get("ref"))):
        yield ref
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, dict | list):
                yield from files_in(item)

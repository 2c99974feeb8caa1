"""The files among a call's arguments."""

from typing import Any

from toolfleet.store.file import File, attach, ref_of, spool_of
from toolfleet.tools.arguments.paths import leaves
from toolfleet.tools.results.encoding import Files
from toolfleet_contracts.jsontext import pointer


def files_of(bound: Any) -> list[tuple[str, File]]:
    """Each file in the bound arguments, with its JSON Pointer."""
    return [(pointer(path), leaf) for path, leaf in leaves(bound) if isinstance(leaf, File)]


def spools_of(bound: Any) -> Files:
    return {ref_of(file): spool_of(file) for _, file in files_of(bound)}


def attach_all(bound: Any, spools: Files) -> None:
    for _, file in files_of(bound):
        attach(file, spools.get(ref_of(file)))


def spelled_out(arguments: Any, bound: Any) -> Any:
    """The arguments for people to read: each file with its name, size and hash, even if only its ref was sent."""
    known = {str(ref): ref.as_file() for ref in spools_of(bound)}

    def spell(value: Any) -> Any:
        if isinstance(value, list):
            return [spell(item) for item in value]
        if not isinstance(value, dict):
            return known.get(value, value) if isinstance(value, str) else value
        file = known.get(value["ref"]) if isinstance(value.get("ref"), str) else None
        if file and all(key in file and item in (None, file[key]) for key, item in value.items()):
            return file
        return {key: spell(item) for key, item in value.items()}

    return {name: spell(value) for name, value in arguments.items()}

"""Why something could not be put in the store, or read from it."""

from typing import Literal

from toolfleet.errors import SetupError

Reason = Literal["invalid", "not_found", "damaged", "too_large", "unavailable"]
NO_STORE = "no store is set; set --store (TOOLFLEET_STORE)"


class StoreError(SetupError):
    """A stored result or a file cannot be read or written. `reason` says why. Only "unavailable" is worth a retry."""

    def __init__(self, message: str, reason: Reason) -> None:
        super().__init__(message)
        self.reason = reason


def not_found() -> StoreError:
    # The same for each cause, so that nobody learns what somebody else has stored.
    return StoreError("nothing is stored under this ref: it has expired, or is altered or somebody else's", "not_found")


def damaged() -> StoreError:
    return StoreError("the stored object is damaged: its size or hash is not the one in its ref", "damaged")


def too_large(limit: int) -> StoreError:
    return StoreError(f"the file is too large: the limit is {limit} bytes (--max-file-bytes)", "too_large")

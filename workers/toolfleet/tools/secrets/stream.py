"""Redacts text that comes in pieces, where a secret may lie across two of them. No I/O."""

from toolfleet.tools.secrets.redaction import NUMBER, QUOTED_BY_PYDANTIC, Redaction


class RedactedStream:
    """Holds back the end of the text for as long as it could be the start of a secret."""

    def __init__(self, redaction: Redaction) -> None:
        self._redaction = redaction
        forms, words, numbers = ([], set(), set()) if redaction.swamped else redaction.sought
        self._forms = [*forms, *words]
        self._has_numbers = bool(numbers)
        self._characters = "".join(set("".join(self._forms)) | set(" -" if numbers else ""))
        self._longest = max([0, *map(len, self._forms), *(2 * len(number) for number in numbers)])
        self._held = ""
        self._after_gap = False

    def feed(self, text: str, *, cut: bool = False, last: bool = False) -> str:
        """What may be shown now. With `cut`, some text is missing between this piece and the next."""
        text, self._held = self._held + text, ""
        # A search cannot find half a secret. So beside a gap, drop every character that could be part of one.
        if self._after_gap:
            text = text.lstrip(self._characters)
        self._after_gap = cut or (self._after_gap and not text)
        if not last or cut:
            end = self._safe_end(text)
            text, self._held = text[:end], "" if cut else text[end:]
        return self._redaction.text(text)

    def _safe_end(self, text: str) -> int:
        end = max(len(text.rstrip(self._characters)), len(text) - self._longest)
        if quoted := QUOTED_BY_PYDANTIC.search(text, text.rfind("\n") + 1):
            end = min(end, quoted.start() - len("input_value="))
        numbers = [found.span() for found in NUMBER.finditer(text)] if self._has_numbers else []
        while True:  # never in the middle of a whole secret
            starts = [text.find(form, max(end - len(form) + 1, 0), end + len(form) - 1) for form in self._forms]
            starts += [start for start, stop in numbers if start < end < stop]
            if (earliest := min((start for start in starts if start >= 0), default=end)) >= end:
                return end
            end = earliest

"""A source with more to warn of."""

from eigenstream.data.source import Source
from eigenstream.data.views.base import View


class _Noted(View):
    def __init__(self, source: Source, notes: tuple[str, ...]) -> None:
        super().__init__(source)
        self._notes = notes

    def warnings(self) -> list[str]:
        return [*super().warnings(), *self._notes]


def with_warnings(source: Source, *warnings: str) -> Source:
    """Return the same rows, with these warnings after their own."""
    return _Noted(source, warnings) if warnings else source

"""A source whose ids the user has named."""

from eigenstream.data.source import ColumnChoice, Source
from eigenstream.data.views.base import View


class Identified(View):
    """Rows that `names` identify. With no names they keep their ids, which are not compared."""

    def __init__(self, source: Source, names: tuple[str, ...]) -> None:
        super().__init__(source)
        self._names, self.stamp = names, source.stamp.with_options(ids=names)

    def over(self, source: Source) -> Source:
        return Identified(source, self._names)

    def row_ids(self) -> dict[str, Source]:
        own = self.source.row_ids()
        return {name: own.get(name) or self.sibling(name) for name in self._names} or own


def with_ids(source: Source, names: tuple[str, ...]) -> Source:
    """Return the source with these ids, which are then no features."""
    # Looked up now, so that `open` refuses a name that is not there.
    Identified(source, names).row_ids()
    return Identified(source.select(ColumnChoice(without=names)) if names else source, names)

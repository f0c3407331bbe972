"""What `diagnose` returns."""

import html
import os
from typing import Any

from eigenstream.diagnostics.findings import Findings
from eigenstream.diagnostics.page import is_report, render
from eigenstream.errors import InputError
from eigenstream.io.atomic import require_same_kind, staged
from eigenstream.io.location import Location


class Diagnosis(Findings):
    """Advice on reducing some data. It prints as its verdict, and can be written as a report."""

    def to_html(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Write the report, as one file that opens offline. It needs the `report` extra."""
        target = Location.of(path, storage_options)
        require_same_kind(target, overwrite, "report", is_report)
        page = render(self)
        with staged(target) as draft:
            draft.write_text(page, encoding="utf-8", errors="backslashreplace")

    def _repr_html_(self) -> str | None:
        """Return the report in a frame, which keeps its styles from the notebook's."""
        try:
            page = html.escape(render(self))
        except InputError:
            # Without the report extra, the notebook shows the verdict as text.
            return None
        style = "width: 100%; height: 48rem; border: 0"
        return f'<iframe title="Report" sandbox style="{style}" srcdoc="{page}"></iframe>'

"""`Schedule`: a transform script, written as a chain of calls."""

import os

from nestjit.script.builder import ScheduleBuilder
from nestjit.syntax.output_files import write_output_text
lazy from nestjit.display.views import render_script


class Schedule(ScheduleBuilder):
    """An immutable transform script builder. Each method returns a copy with one more step; `str` returns the script.

    A step applies to the current op, which `match` selects and tiling updates, or to the loops that tiling generated
    around it. Loops are indexed from the outermost, which is 0. If there are none, the current op is the loop.
    """

    def save(self, path: str | os.PathLike[str]) -> None:
        write_output_text(path, str(self))

    def _repr_html_(self) -> str:
        return render_script(str(self))

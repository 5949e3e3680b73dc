"""The result of `tune`."""

import os
from dataclasses import dataclass

from nestjit.benchmark.report import format_seconds
from nestjit.benchmark.timing import Timing
from nestjit.syntax.output_files import write_output_text
from nestjit.tuning.trials import Trial
lazy from nestjit.display.style import escape_text, render_output
lazy from nestjit.display.views import render_script


@dataclass(frozen=True, repr=False)
class Tuned:
    schedule: str
    """The script of the fastest confirmed schedule, or of the initial schedule if no candidate is faster."""
    timing: Timing | None
    start_timing: Timing | None
    """Both timings are measured interleaved after the search. They are None if that was also interrupted."""
    trials: tuple[Trial, ...]
    was_interrupted: bool = False

    @property
    def speedup(self) -> float | None:
        """The median time of the initial schedule divided by that of `schedule`."""
        return self.start_timing.median / self.timing.median if self.timing and self.start_timing else None

    def save(self, path: str | os.PathLike[str]) -> None:
        write_output_text(path, self.schedule)

    def __repr__(self) -> str:
        failed_count = sum(trial.problem is not None for trial in self.trials)
        summary = f"{'Interrupted after' if self.was_interrupted else 'Tried'} {len(self.trials)} candidate"
        summary += "s" * (len(self.trials) != 1)
        summary += f", of which {failed_count} did not apply or did not match." if failed_count else "."
        if self.timing is None or self.start_timing is None:
            return f"{summary}\nThe best candidate matches the interpreter, but its timing is unconfirmed."
        initial_time, best_time = (format_seconds(timing.median) for timing in (self.start_timing, self.timing))
        if self.timing is self.start_timing:
            return f"{summary}\nNo candidate is significantly faster, so the initial schedule ({initial_time}) is kept."
        return f"{summary}\nBest schedule {best_time}, initial {initial_time}: {self.speedup:.2f} times as fast."

    def _repr_html_(self) -> str:
        summary = "".join(f"<div>{escape_text(line)}</div>" for line in str(self).splitlines())
        return render_output(summary) + render_script(self.schedule)

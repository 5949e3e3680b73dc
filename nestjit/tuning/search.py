"""Hill climbing: evaluate the neighbors of the best schedule, and move to the first that is faster."""

import contextlib
import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass

from nestjit.ir.errors import NestjitError
from nestjit.tuning.spaces import Point, SearchSpace
from nestjit.tuning.trials import MIN_GAIN, Evaluator, Trial, release_evaluator, run_trial

_MAX_DUPLICATE_WALKS = 200
_POLL_SECONDS, _SHUTDOWN_TIMEOUT_SECONDS = 0.1, 5.0


@dataclass(frozen=True)
class SearchState:
    point: Point
    script: str
    speedup: float
    """The speedup over the initial point of the search space."""
    seconds: float


class HillClimber:
    """The hill-climbing search of one space."""

    def __init__(self, space: SearchSpace, evaluator: Evaluator, rng: random.Random) -> None:
        self._space, self._rng, script = space, rng, space.build_script(space.start)
        self.path = [SearchState(space.start, script, 1.0, evaluator.compile_and_check(script)[1])]
        """The accepted states, each faster than its predecessor."""
        self._seen_points, self._seen_scripts = {space.start}, {self.best.script}
        self._candidates = self._generate_candidates()

    @property
    def best(self) -> SearchState:
        return self.path[-1]

    def _generate_candidates(self) -> Iterator[Point]:
        """Yield the neighbors of the best point, then the ends of ever longer random walks, to escape local optima."""
        center = self.best.point
        yield from self._space.list_neighbors(center, self._rng)
        duplicate_count = 0
        while duplicate_count < _MAX_DUPLICATE_WALKS:
            point = center
            for _ in range(2 + duplicate_count // 20):
                point = self._rng.choice(self._space.list_neighbors(point, self._rng) or [point])
            script_count = len(self._seen_scripts)
            yield point
            duplicate_count = duplicate_count + 1 if len(self._seen_scripts) == script_count else 0

    def propose_candidate(self, should_continue: Callable[[], bool]) -> Proposal | None:
        """Return an unevaluated script, or None. Duplicates are frequent and slow, so `should_continue` is polled."""
        while should_continue() and (point := next(self._candidates, None)) is not None:
            if point not in self._seen_points:
                self._seen_points.add(point)
                with contextlib.suppress(NestjitError):
                    if (script := self._space.build_script(point)) not in self._seen_scripts:
                        self._seen_scripts.add(script)
                        return Proposal(self, point, script, self.best)
        return None

    def record_trial(self, proposal: Proposal, trial: Trial) -> None:
        speedup = proposal.baseline.speedup * trial.gain
        if speedup > self.best.speedup * MIN_GAIN:
            self.path.append(SearchState(proposal.point, trial.schedule, speedup, trial.seconds))
            self._candidates = self._generate_candidates()


@dataclass(frozen=True)
class Proposal:
    climber: HillClimber
    point: Point
    script: str
    baseline: SearchState


class Search:
    """Runs trials for `climbers` in round-robin order. With an `executor`, `concurrency` trials run at a time."""

    def __init__(
        self, evaluator: Evaluator, climbers: Sequence[HillClimber], executor: Executor | None, concurrency: int
    ) -> None:
        self._evaluator, self._executor, self._concurrency = evaluator, executor, concurrency
        self._climbers = deque(climbers)
        self.trials: list[Trial] = []

    def run(self, should_continue: Callable[[], bool]) -> None:
        if self._executor is None:
            while proposal := self._propose_candidate(should_continue):
                self._record_trial(
                    proposal, self._evaluator.evaluate_candidate(proposal.script, proposal.baseline.script)
                )
            return
        pending: dict[Future[Trial], Proposal] = {}
        try:
            while should_continue():
                while len(pending) < self._concurrency and (proposal := self._propose_candidate(should_continue)):
                    future = self._executor.submit(
                        run_trial, self._evaluator.job, proposal.script, proposal.baseline.script
                    )
                    pending[future] = proposal
                if not pending:
                    return
                for future in wait(pending, _POLL_SECONDS, FIRST_COMPLETED).done:
                    self._record_trial(pending.pop(future), future.result())
        finally:
            # Wait for running trials: they may be on this host, and would perturb the final measurement.
            wait([future for future in pending if not future.cancel()], _SHUTDOWN_TIMEOUT_SECONDS)
            release_evaluator(self._evaluator.job)

    def _propose_candidate(self, should_continue: Callable[[], bool]) -> Proposal | None:
        self._climbers.rotate()
        return next(filter(None, (climber.propose_candidate(should_continue) for climber in self._climbers)), None)

    def _record_trial(self, proposal: Proposal, trial: Trial) -> None:
        self.trials.append(trial)
        proposal.climber.record_trial(proposal, trial)

"""The fuzz case for one seed: a program, an optional transform script, and an engine that runs them."""

import subprocess
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Literal

import numpy as np

import nestjit
from tests.properties import networks, vector_programs
from tests.properties.control_flow_graphs import check_graph, format_graph, generate_graph
from tests.properties.plain_loops import generate_loop_program
from tests.properties.programs import assert_results_equal, generate_tensor_program, run_program
from tests.properties.scripts import SCRIPT_TEMPLATES, ScriptWriter
from tests.properties.sharing import force_loop_sharing
from tests.properties.size_errors import assert_same_outcomes, generate_size_error_cases
from tests.properties.writer import LARGE, SMALL, VECTOR_BOUNDARY, Program

INTERPRETED = "interpreter"
_SCHEDULES = ("as-written", "unfused", "auto", "auto")
COMPILED_FRACTION = 0.25
"""The fraction of cases that are compiled. They are much slower than interpreted cases, and dominate the run time."""
_SIZE_ERROR_FRACTION = 0.25
"""The fraction of compiled cases that are also called with mismatched sizes."""
_VECTOR_SEED_PERIOD = 6
"""A compiled case whose seed is a multiple of this is a program of the vector dialect."""
_NETWORK_SEED_PERIOD = 4
"""One seed of this many is a fragment of a neural network, if its engine is `auto`."""
_LATE_STAGE_PERIOD = 10
"""One seed of this many is a case with cf branches."""
_LATE_PIPELINE = [
    "-convert-elementwise-to-linalg",
    "-one-shot-bufferize=bufferize-function-boundaries",
    "-buffer-deallocation-pipeline",
    "-convert-linalg-to-loops",
    "-scf-forall-to-for",
    "-expand-strided-metadata",
    "-lower-affine",
    "-convert-scf-to-cf",
]


def _rotate_arguments(program: Program, order: Literal["C", "F"]) -> Program:
    return replace(program, arguments=tuple(np.array(np.roll(array, 1), order=order) for array in program.arguments))


@dataclass
class Case:
    seed: int
    log: Callable[[str], None]
    """Receives the text of the case before each stage, so that the text is available after a crash."""
    compiled_fraction: float = COMPILED_FRACTION
    mlir_opt: str | None = None
    """A command that must accept the rewritten program."""

    def run(self) -> list[str]:
        """Run the case and return its statistics labels. Raise an exception if it fails."""
        with force_loop_sharing() if self.seed // 12 % 2 else nullcontext():
            return self._run_case()

    def _run_case(self) -> list[str]:
        random = Random(self.seed)
        engine = random.choice(_SCHEDULES) if random.random() < self.compiled_fraction else INTERPRETED
        if engine != INTERPRETED and self.seed % _VECTOR_SEED_PERIOD == 0:
            return self._run_vector_program(engine)
        if engine == "auto" and self.seed % _NETWORK_SEED_PERIOD == 1:
            networks.check_network(random.choice(networks.NETWORK_GENERATORS), random, self.log)
            return ["networks", engine]
        if self.seed % _LATE_STAGE_PERIOD == _LATE_STAGE_PERIOD - 1:
            return self._run_late_stage_case(random, engine)
        if engine != INTERPRETED and random.random() < _SIZE_ERROR_FRACTION:
            return self._run_size_error_cases(random, engine)
        scale = (
            SMALL if engine == INTERPRETED else random.choice([SMALL, VECTOR_BOUNDARY, VECTOR_BOUNDARY, LARGE, LARGE])
        )
        has_loops = random.random() < 0.2
        program = (
            generate_loop_program(random, scale)
            if has_loops
            else generate_tensor_program(random, scale, max_op_count=6)
        )
        header = f"// engine: {engine}\n{program}"
        self.log(header)
        reference = nestjit.interpret(program.text)
        expected = run_program(reference, program)

        text, steps = program.text, []
        if engine in (INTERPRETED, "as-written") or random.random() < 0.25:
            template = "loops" if has_loops else random.choice([name for name in SCRIPT_TEMPLATES if name != "loops"])
            writer = ScriptWriter(random, program.text, scale, lambda script: self.log(header + script))
            text, steps = self._apply_random_script(program, writer, template), writer.applied_steps
        function = nestjit.interpret(text) if engine == INTERPRETED else nestjit.jit(text, schedule=engine)
        assert_results_equal(run_program(function, program), expected, program.is_exact)
        if engine != INTERPRETED:
            # A second call exposes stale workspace contents. Only tensor arguments may be in Fortran order.
            second_call = _rotate_arguments(program, "C" if has_loops else "F")
            assert_results_equal(
                run_program(function, second_call), run_program(reference, second_call), program.is_exact
            )
        category = "loop programs" if has_loops else "tensor programs"
        return [category, engine, *["large"] * (scale is LARGE), *["script steps"] * len(steps)]

    def _run_vector_program(self, engine: str) -> list[str]:
        program = vector_programs.VectorProgram(self.seed)
        self.log(f"// engine: {engine}\n{program.text}")
        vector_programs.assert_same_outcome(program, nestjit.jit(program.text, schedule=engine))
        return ["vector programs", engine]

    def _run_late_stage_case(self, random: Random, engine: str) -> list[str]:
        """Run a random control-flow graph, or a program that `mlir_opt` has bufferized and lowered to cf."""
        create_function = nestjit.interpret if engine == INTERPRETED else partial(nestjit.jit, schedule=engine)
        if self.mlir_opt is None or random.random() < 0.3:
            self.log(f"// engine: {engine}\n{format_graph(generate_graph(Random(self.seed)))}")
            check_graph(self.seed, create_function)
            return ["control-flow graphs"]
        program = generate_tensor_program(random, SMALL)
        command = [self.mlir_opt, *_LATE_PIPELINE, *["-canonicalize"] * (random.random() < 0.5)]
        lowered = subprocess.run(command, input=program.text, capture_output=True, text=True).stdout
        if not lowered:
            return []
        self.log(f"// engine: {engine}\n{program}\n{lowered}")
        # The lowered function may overwrite its arguments.
        actual, expected = (
            run_program(function, program)[: -len(program.arguments) or None]
            for function in (create_function(lowered), nestjit.interpret(program.text))
        )
        assert_results_equal(actual, expected, program.is_exact)
        return ["lowered programs"]

    def _run_size_error_cases(self, random: Random, engine: str) -> list[str]:
        cases, schedule = generate_size_error_cases(random), engine
        header = f"// engine: {engine}, or the script if there is one\n{cases[0]}"
        self.log(header)
        if random.random() < 0.5:
            writer = ScriptWriter(random, cases[0].text, SMALL, lambda script: self.log(header + script))
            self._apply_random_script(
                cases[0], writer, random.choice([name for name in SCRIPT_TEMPLATES if name != "loops"])
            )
            schedule = writer.script
        assert_same_outcomes(nestjit.jit(cases[0].text, schedule=schedule), cases)
        return ["programs with size errors"]

    def _apply_random_script(self, program: Program, writer: ScriptWriter, template: str) -> str:
        for generators in SCRIPT_TEMPLATES[template]:
            writer.try_step(writer.choose(generators))
        text = str(nestjit.parse(program.text).transform(writer.script))
        # LLVM 22 crashes on some untransformed programs, such as a linalg.matmul on the index type.
        if (error := self._get_mlir_opt_error(text)) and not self._get_mlir_opt_error(program.text):
            raise AssertionError(f"{self.mlir_opt} rejects the rewritten program: {error}")
        return text

    def _get_mlir_opt_error(self, text: str) -> str | None:
        if self.mlir_opt is None:
            return None
        process = subprocess.run([self.mlir_opt], input=text, capture_output=True, text=True)
        return process.stderr[:1000] if process.returncode else None

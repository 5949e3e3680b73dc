"""Emit an unfused MLIR function op by op, as a frontend does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

Shape = tuple[int, ...]
_MINUS_INFINITY = {"bf16": "0xFF80", "f16": "0xFC00", "f32": "0xFF800000", "f64": "0xFFF0000000000000"}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape
    element: str
    dynamic_rank: int = 0
    """The number of leading dimensions that are dynamic."""

    @property
    def type(self) -> str:
        sizes = ["?"] * self.dynamic_rank + [*map(str, self.shape[self.dynamic_rank :])]
        return f"tensor<{'x'.join([*sizes, self.element])}>"


class Writer:
    """Builds the text of a function. With `is_dynamic`, all but the last `static_rank` dimensions are dynamic."""

    def __init__(self, element: str = "f32", is_dynamic: bool = False) -> None:
        self.element, self.is_dynamic = element, is_dynamic
        self.arguments: list[Tensor] = []
        self._lines: list[str] = []

    def _create_tensor(self, name: str, shape: Shape, element: str | None, static_rank: int) -> Tensor:
        return Tensor(name, tuple(shape), element or self.element, (len(shape) - static_rank) * self.is_dynamic)

    def add_argument(self, *shape: int, element: str | None = None, static_rank: int = 0) -> Tensor:
        self.arguments.append(self._create_tensor(f"%arg{len(self.arguments)}", shape, element, static_rank))
        return self.arguments[-1]

    def emit_op(self, text: str, shape: Shape = (), element: str | None = None, static_rank: int = 0) -> Tensor:
        """Emit the op `text`, in which `$T` stands for the result type, and return its result."""
        return self.emit_op_like(self._create_tensor("", shape, element, static_rank), text)

    def emit_op_like(self, template: Tensor, text: str, result_count: int = 1) -> Tensor:
        """Emit the op `text` and return its first result, which has the type of `template`."""
        name = f"%{len(self._lines)}"
        self._lines.append(f"{name}{f':{result_count}' * (result_count > 1)} = {text.replace('$T', template.type)}")
        return replace(template, name=name + "#0" * (result_count > 1))

    def emit_constant(self, value: float, element: str | None = None) -> str:
        element = element or self.element
        literal = _MINUS_INFINITY[element] if value == -math.inf else f"{value:.9e}" if "f" in element else int(value)
        return self.emit_op(f"arith.constant {literal} : {element}").name

    def emit_size(self, size: int) -> str:
        """Return `size` as a literal or, with `is_dynamic`, as the closest argument dimension plus a constant."""
        if not self.is_dynamic:
            return str(size)
        candidates = [
            (argument, axis, argument.shape[axis])
            for argument in self.arguments
            for axis in range(argument.dynamic_rank)
        ]
        source, axis, closest_size = min(candidates, key=lambda candidate: abs(candidate[2] - size))
        value = self.emit_op(f"tensor.dim {source.name}, {self.emit_constant(axis, 'index')} : {source.type}").name
        if closest_size == size:
            return value
        return self.emit_op(f"arith.addi {value}, {self.emit_constant(size - closest_size, 'index')} : index").name

    def emit_empty(self, shape: Shape, element: str | None = None, static_rank: int = 0) -> Tensor:
        template = self._create_tensor("", shape, element, static_rank)
        return self.emit_op_like(
            template, f"tensor.empty({', '.join(map(self.emit_size, shape[: template.dynamic_rank]))}) : $T"
        )

    def emit_fill(self, value: float, shape: Shape, element: str | None = None, static_rank: int = 0) -> Tensor:
        scalar, empty = self.emit_constant(value, element), self.emit_empty(shape, element, static_rank)
        return self.emit_op_like(empty, f"linalg.fill ins({scalar} : {empty.element}) outs({empty.name} : $T) -> $T")

    def emit_named_op(
        self, name: str, inputs: list[Tensor], output: Tensor, suffix: str = "-> $T", scalars: Sequence[int] = ()
    ) -> Tensor:
        """Emit the named linalg op `name`. `scalars` are additional inputs of the element type of `output`."""
        operands = _get_names_and_types(inputs) + [
            (self.emit_constant(value, output.element), output.element) for value in scalars
        ]
        return self.emit_op_like(
            output, f"linalg.{name} ins({_format_operands(operands)}) outs({output.name} : $T) {suffix}"
        )

    def emit_generic(
        self, spec: str, inputs: list[Tensor], output: Tensor, body: str, second_output: Tensor | None = None
    ) -> Tensor:
        """Emit a linalg.generic with the einsum subscripts `spec`, and return its first result.

        `body` has ops separated by `;` that read %a, %b, ... and %out, and define %r. It reads `second_output` as %kept
        and defines its new value as %k.
        """
        outputs = [output, second_output] if second_output else [output]
        input_spec, output_spec = spec.split("->")
        loops = list(dict.fromkeys(output_spec + input_spec.replace(",", "")))
        operand_subscripts = [*input_spec.split(","), *[output_spec] * len(outputs)]
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(subscripts)})>" for subscripts in operand_subscripts
        )
        iterator_types = ", ".join('"parallel"' if loop in output_spec else '"reduction"' for loop in loops)
        block_arguments = [
            f"%{name}: {tensor.element}" for name, tensor in [*zip("abcd", inputs), *zip(("out", "kept"), outputs)]
        ]
        ops = [text.strip() if ":" in text else f"{text.strip()} : {output.element}" for text in body.split(";")]
        yielded = _format_operands([(name, tensor.element) for name, tensor in zip(("%r", "%k"), outputs)])
        header = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterator_types}]}}"
        ins, outs = (_format_operands(_get_names_and_types(tensors)) for tensors in (inputs, outputs))
        block = "\n    ".join([f"^bb0({', '.join(block_arguments)}):", *ops, f"linalg.yield {yielded}"])
        types = f"($T, {second_output.type})" if second_output else "$T"
        return self.emit_op_like(
            output, f"{header} ins({ins}) outs({outs}) {{\n  {block}\n  }} -> {types}", len(outputs)
        )

    def emit_map(self, spec: str, inputs: list[Tensor], body: str, element: str | None = None) -> Tensor:
        input_spec, output_spec = spec.split("->")
        sizes = {
            loop: size
            for subscripts, tensor in zip(input_spec.split(","), inputs)
            for loop, size in zip(subscripts, tensor.shape)
        }
        return self.emit_generic(
            spec, inputs, self.emit_empty(tuple(sizes[loop] for loop in output_spec), element), body
        )

    def format_function(self, result: Tensor) -> str:
        arguments = ", ".join(f"{argument.name}: {argument.type}" for argument in self.arguments)
        body = "".join(f"  {line}\n" for line in [*self._lines, f"return {result.name} : {result.type}"])
        return f"func.func @main({arguments}) -> {result.type} {{\n{body}}}\n"


def _get_names_and_types(tensors: list[Tensor]) -> list[tuple[str, str]]:
    return [(tensor.name, tensor.type) for tensor in tensors]


def _format_operands(operands: list[tuple[str, str]]) -> str:
    names, types = zip(*operands)
    return f"{', '.join(names)} : {', '.join(types)}"

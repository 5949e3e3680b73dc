"""Random fragments of neural networks, with the patterns and sizes that the planner's and the GEMM's rewrites need."""

import math
from dataclasses import replace

import numpy as np

import nestjit
from tests.properties.programs import run_program
from tests.properties.writer import (
    DTYPES,
    LARGE,
    Size,
    Tensor,
    Writer,
    format_operands,
    generate_small_integers,
    is_float,
    join_commas,
)

_NEGATIVE_INFINITY = "0xFF800000"
_SPECIAL_VALUES = (math.nan, math.inf, -math.inf)
_MULTIPLY_ADD = "%p = arith.mulf %x0, %x1 : f32; %r = arith.addf %x2, %p : f32; %r"


class NetworkWriter(Writer):
    """Emits ops in index notation. `sizes` maps each loop's letter to its extent."""

    def __init__(self, random):
        super().__init__(random, LARGE)
        self.is_dynamic, self.sizes = self.is_one_in(5), {}
        self.rng = np.random.default_rng(self.choose_int(0, 999))
        self.argument_values = {}
        """The value of each argument that does not hold small integers."""

    def choose_sizes(self, **candidates):
        self.sizes |= {loop: self.create_size(self.choose(values)) for loop, values in candidates.items()}

    def get_sizes(self, loops):
        return tuple(self.sizes[loop] for loop in loops)

    def emit_weights(self, loops, element="f32"):
        """Return a dense constant or, less often, an argument."""
        template = Tensor("", self.get_sizes(loops), element)
        if "?" in template.type or self.is_one_in(3):
            return self.add_argument(template.sizes, element)
        return self.emit_tensor_op(
            template, f'arith.constant dense<"0x{self.generate_data(template).tobytes().hex()}"> : $'
        )

    def generate_data(self, tensor):
        if tensor.element == "i8":
            return self.rng.integers(-128, 128, tensor.shape, np.int8)
        return generate_small_integers(self.rng, tensor)

    def emit_fill(self, loops, literal="0.0", element="f32"):
        empty, value = (
            self.emit_empty(self.get_sizes(loops), element),
            self.emit(f"arith.constant {literal} : {element}"),
        )
        return self.emit_tensor_op(empty, f"linalg.fill ins({value} : {element}) outs({format_operands([empty])}) -> $")

    def emit_op(self, spec, inputs, body, *inits, element="f32"):
        """Emit a generic for a `spec` such as "i,k k,j -> i,j". `body` is that of `emit_generic`, joined by ";"."""
        sources, outputs = ([operand.split(",") for operand in side.split()] for side in spec.split("->"))
        loops = list(dict.fromkeys(filter(str.isalpha, spec.partition("->")[2] + spec)))
        renaming = str.maketrans({loop: f"d{position}" for position, loop in enumerate(loops)})
        inits = inits or [self.emit_empty(self.get_sizes(output), element) for output in outputs]
        operands = [
            (tensor, [subscript.translate(renaming) for subscript in subscripts])
            for tensor, subscripts in zip([*inputs, *inits], sources + outputs, strict=True)
        ]
        iterators = ["parallel" if loop in outputs[0] else "reduction" for loop in loops]
        return self.emit_generic(operands[: len(inputs)], operands[len(inputs) :], iterators, body.split(";"), 0)

    def build_program(self, results):
        arguments = tuple(
            self.argument_values.get(tensor.name, self.generate_data(tensor)) for tensor in self.arguments
        )
        return replace(super().build_program(results), arguments=arguments)


def append_epilogue(writer, source, loops, channel):
    """Append up to three exact elementwise ops on the f32 tensor `source`, whose dimensions are `loops`."""
    all_loops = join_commas(loops).replace(" ", "")
    for _ in range(writer.choose_int(0, 3)):
        operand_loops = writer.choose([channel, channel, loops, loops[0], loops[::-1]])
        operand = writer.emit_weights(operand_loops) if operand_loops == channel else None
        operand = operand or writer.add_argument(writer.get_sizes(operand_loops), "f32")
        body = writer.choose(
            [
                *(f"%r = arith.{name} %x0, %x1 : f32; %r" for name in ("addf", "subf", "maximumf", "minnumf")),
                "%c = arith.cmpf ugt, %x0, %x1 : f32; %r = arith.select %c, %x0, %x1 : f32; %r",
            ]
        )
        source = writer.emit_op(f"{all_loops} {','.join(operand_loops)} -> {all_loops}", [source, operand], body)
    return source


def generate_dense_layers(writer):
    """Matmuls with remainder columns and epilogues, in f32 or with narrow operands."""
    writer.choose_sizes(i=[1, 3, 7, 16, 45, 131, 503], k=[5, 33, 70, 150, 301, 641])
    element, results = writer.choose(["f32", "f32", "bf16", "i8"]), []
    hidden = writer.add_argument(writer.get_sizes("ik"), element)
    for _ in range(writer.choose_int(1, 2)):
        writer.choose_sizes(j=[3, 17, 40, 67, 81, 100, 129, 200])
        weight_loops = writer.choose(["kj", "jk"])
        spec, inputs = f"i,k {','.join(weight_loops)} -> i,j", [hidden, writer.emit_weights(weight_loops, element)]
        if element == "i8":
            body = "; ".join(
                f"%e{i} = arith.{writer.choose(['extsi', 'extsi', 'extui'])} %x{i} : i8 to i32" for i in (0, 1)
            )
            body += "; %p = arith.muli %e0, %e1 : i32; %r = arith.addi %x2, %p : i32; %r"
            product = writer.emit_op(spec, inputs, body, writer.emit_fill("ij", writer.choose([0, 5]), "i32"))
            body = "%c = arith.constant 9 : i32; %s = arith.shrsi %x0, %c : i32; %r = arith.trunci %s : i32 to i8; %r"
            hidden = writer.emit_op("i,j -> i,j", [product], body, element="i8")
        else:
            casts = "%e0 = arith.extf %x0 : bf16 to f32; %e1 = arith.extf %x1 : bf16 to f32; "
            body = _MULTIPLY_ADD if element == "f32" else casts + _MULTIPLY_ADD.replace("%x0, %x1", "%e0, %e1")
            init = writer.add_argument(writer.get_sizes("ij"), "f32") if writer.is_one_in(4) else writer.emit_fill("ij")
            product = writer.emit_op(spec, inputs, body, init)
            hidden, element = append_epilogue(writer, product, "ij", "j"), "f32"
        results += [product] * writer.is_one_in(4)
        writer.sizes["k"] = writer.sizes["j"]
    return [hidden, *results]


def generate_attention(writer):
    """Multi-head attention with a mask, and optionally PyTorch's test for fully masked rows."""
    writer.is_exact = False
    writer.choose_sizes(h=[1, 2, 3, 5], i=[1, 33, 70, 131, 259], j=[100, 257, 301, 320, 385], d=[8, 17, 33, 64])
    query_loops, key_loops = writer.choose([("hid", "hjd"), ("ihd", "jhd"), ("hid", "jd")])
    query, key, value = (
        writer.add_argument(writer.get_sizes(loops), "f32") for loops in (query_loops, *[key_loops] * 2)
    )
    query_spec, key_spec = ",".join(query_loops), ",".join(key_loops)
    scores = writer.emit_op(f"{query_spec} {key_spec} -> h,i,j", [query, key], _MULTIPLY_ADD, writer.emit_fill("hij"))
    mask_loops, infinity = (
        writer.choose(["ij", "ij", "hij", "hj", "j", "ji"]),
        f"%n = arith.constant {_NEGATIVE_INFINITY} : f32",
    )
    mask = writer.add_argument(writer.get_sizes(mask_loops), writer.choose(["f32", "i1"]))
    is_visible = _generate_visibility(writer, mask_loops)
    if mask.element == "f32":
        mask_value = np.where(is_visible, writer.generate_data(mask), -np.inf)
        apply_mask = "%r = arith.addf %s, %x1 : f32"
    else:
        is_inverted = writer.is_one_in(2)
        mask_value = is_visible ^ is_inverted
        apply_mask = f"{infinity}; %r = arith.select %x1, {'%n, %s' if is_inverted else '%s, %n'} : f32"
    writer.argument_values[mask.name] = mask_value.astype(DTYPES[mask.element])
    scale = f"%c = arith.constant {writer.choose([0.125, -0.0625])} : f32; %s = arith.mulf %x0, %c : f32"
    scores = writer.emit_op(f"h,i,j {','.join(mask_loops)} -> h,i,j", [scores, mask], f"{scale}; {apply_mask}; %r")

    def reduce_rows(source, combiner, *init):
        body = f"%r = arith.{combiner} %x0, %x1 : $; %r"
        return writer.emit_op("h,i,j -> h,i", [source], body, writer.emit_fill("hi", *init))

    maxima = reduce_rows(scores, writer.choose(["maximumf", "maximumf", "maxnumf"]), _NEGATIVE_INFINITY)
    body = "%s = arith.subf %x0, %x1 : f32; %r = math.exp %s : f32; %r"
    exponentials = writer.emit_op("h,i,j h,i -> h,i,j", [scores, maxima], body)
    inputs, divide = [exponentials, reduce_rows(exponentials, "addf")], "%q = arith.divf %x0, %x1 : f32"
    if writer.is_one_in(3):
        weights = writer.emit_op("h,i,j h,i -> h,i,j", inputs, f"{divide}; %q")
    else:
        body = f"{infinity}; %r = arith.cmpf oeq, %x0, %n : f32; %r"
        inputs.append(reduce_rows(writer.emit_op("h,i,j -> h,i,j", [scores], body, element="i1"), "andi", 1, "i1"))
        body = f"{divide}; %z = arith.constant 0.0 : f32; %r = arith.select %x2, %z, %q : f32; %r"
        weights = writer.emit_op("h,i,j h,i h,i -> h,i,j", inputs, body)
    spec = f"h,i,j {key_spec} -> {query_spec}"
    return [writer.emit_op(spec, [weights, value], _MULTIPLY_ADD, writer.emit_fill(query_loops))]


def _generate_visibility(writer, loops):
    """Return a causal or padding mask with the dimensions `loops`. It may have holes and fully masked rows."""
    indices = dict(zip(loops, np.indices([size.value for size in writer.get_sizes(loops)])))
    last_column = writer.choose([-1, 0, 63, 64, 130]) + indices.get("i", 0) + 37 * indices.get("h", 0)
    is_visible = indices["j"] <= last_column
    return is_visible & (writer.rng.random(is_visible.shape) < writer.choose([1, 1, 0.5, 0.02]))


def append_convolution(writer, image, layout, window=None, stride=1):
    """Append a padded convolution of `image`, whose dimensions are `layout`. Its sizes become `writer.sizes`."""
    window = window or writer.choose([1, 3, 3])
    sizes = dict(zip(layout, image.sizes))
    padding = [window // 2 * (loop in "hw") for loop in layout]
    if any(padding):
        arguments = join_commas(f"%{loop}: index" for loop in layout)
        image = writer.emit_tensor_op(
            image,
            f"tensor.pad {image.name} low{padding} high{padding} {{ ^bb0({arguments}): "
            f"tensor.yield {writer.emit_constant('f32', 0)} : f32 }} : {image.type} to $",
            sizes=[size._replace(value=size.value + 2 * amount) for size, amount in zip(image.sizes, padding)],
        )
    writer.sizes |= {loop: Size((sizes[loop].value - 1) // stride + 1) for loop in "hw"}
    writer.sizes |= {
        "k": sizes["c"],
        "y": Size(window),
        "x": Size(window),
        "c": Size(writer.choose([16, 19, 32, 40, 67])),
    }
    filter_loops, name = ("ckyx", "nchw_fchw") if layout == "nchw" else ("yxkc", "nhwc_hwcf")
    inputs, init = [image, writer.emit_weights(filter_loops)], writer.emit_fill(layout)
    return writer.emit_tensor_op(
        init,
        f"linalg.conv_2d_{name} {{strides = dense<{stride}> : tensor<2xi64>}} "
        f"ins({format_operands(inputs)}) outs({format_operands([init])}) -> $",
    )


def _add_image(writer, heights, widths, channel_counts):
    """Return an image argument in which only the batch size may be dynamic, and its layout."""
    layout = writer.choose(["nchw", "nchw", "nhwc"])
    writer.choose_sizes(n=[1, 1, 2, 3])
    writer.sizes |= {
        loop: Size(writer.choose(values)) for loop, values in zip("hwc", (heights, widths, channel_counts))
    }
    return writer.add_argument(writer.get_sizes(layout), "f32"), layout


def generate_convolutions(writer):
    """Convolutions on narrow images, joined by concatenations and by ops with two results."""
    image, layout = _add_image(writer, [1, 5, 7, 9, 14], [2, 5, 7, 7, 13, 14], [3, 16, 21, 48])
    spec, stride = ",".join(layout), writer.choose([1, 1, 2])
    hidden, results = append_epilogue(writer, append_convolution(writer, image, layout, stride=stride), layout, "c"), []
    if writer.is_one_in(2):
        body = "%r = arith.negf %x0 : f32; %s = math.absf %x0 : f32; %r, %s"
        hidden = writer.emit_op(f"{spec} -> {spec} {spec}", [hidden], body)
        results.append(writer.tensors_in_scope[-1])
    if not writer.is_one_in(3):
        axis = layout.index(loop := writer.choose("ccchw"))
        is_convolved = loop == "c" and not writer.is_one_in(3)
        branch = append_convolution(writer, image, layout, stride=stride) if is_convolved else None
        operands = writer.choose_order(
            [hidden, branch or writer.choose([*results, writer.add_argument(hidden.sizes, "f32")])]
        )
        sizes = [
            *hidden.sizes[:axis],
            Size(sum(operand.shape[axis] for operand in operands)),
            *hidden.sizes[axis + 1 :],
        ]
        names, types = format_operands(operands).split(" : ")
        hidden = writer.emit_tensor_op(hidden, f"tensor.concat dim({axis}) {names} : ({types}) -> $", sizes=sizes)
        results += [hidden] * writer.is_one_in(4)
    return [append_epilogue(writer, append_convolution(writer, hidden, layout), layout, "c"), *results]


def generate_winograd_convolution(writer):
    """A 3x3 convolution that is large enough for Winograd's algorithm under `fastmath`."""
    image, layout = _add_image(writer, [13, 18, 23, 29], [14, 21, 27], [32, 35, 48])
    return [append_epilogue(writer, append_convolution(writer, image, layout, window=3), layout, "c")]


def generate_sparse_gather(writer):
    """A gather of one element from each row of an elementwise result, as in a cross-entropy loss."""
    writer.choose_sizes(i=[1, 7, 33, 131], j=[17, 67, 301])
    loops = writer.choose(["ij", "ji"])
    inputs = [writer.add_argument(writer.get_sizes(operand_loops), "f32") for operand_loops in ("ij", "i")]
    body = "%r = arith.subf %x0, %x1 : f32; %r"
    table = append_epilogue(writer, writer.emit_op(f"i,j i -> {','.join(loops)}", inputs, body), loops, "j")
    labels = writer.add_argument(writer.get_sizes("i"), "index")
    writer.argument_values[labels.name] = writer.rng.integers(0, writer.sizes["j"].value, labels.shape)
    subscripts = join_commas({"i": "%i", "j": "%x0"}[loop] for loop in loops)
    body = f"%i = linalg.index 0 : index; %r = tensor.extract {table.name}[{subscripts}] : {table.type}; %r"
    return [writer.emit_op("i -> i", [labels], body)]


NETWORK_GENERATORS = (
    generate_dense_layers,
    generate_attention,
    generate_convolutions,
    generate_winograd_convolution,
    generate_sparse_gather,
)


def insert_special_values(program, random):
    """Return `program` with NaN or an infinity in up to two elements of a float argument, often the last element."""
    arguments = [argument.copy() for argument in program.arguments]
    float_dtypes = [dtype for element, dtype in DTYPES.items() if is_float(element)]
    if candidates := [argument for argument in arguments if argument.dtype in float_dtypes]:
        elements = random.choice(candidates).reshape(-1)
        for _ in range(random.randint(1, 2)):
            elements[random.choice([-1, random.randrange(elements.size)])] = random.choice(_SPECIAL_VALUES)
    return replace(program, arguments=tuple(arguments))


def check_network(generator, random, log=print):
    """Assert that a program of `generator` matches the interpreter, and return the compiled function."""
    writer = NetworkWriter(random)
    program = writer.build_program(generator(writer))
    log(repr(program))
    is_fastmath = generator is generate_winograd_convolution  # Winograd spreads a NaN to its whole tile.
    compiled, interpreted = nestjit.jit(program.text, fastmath=is_fastmath), nestjit.interpret(program.text)
    max_error = 0.02 if is_fastmath else 0 if program.is_exact else 1e-4
    for case in [program, *(insert_special_values(program, random) for _ in range(0 if is_fastmath else 3))]:
        for actual, expected in zip(run_program(compiled, case), run_program(interpreted, case), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=max_error)
    return compiled

"""Channels-last propagation through networks of convolutions, pooling, pads and elementwise ops."""

import random

import pytest

import nestjit
from tests.compiling import assert_matches_interpreter, format_shaped_type, generate_arguments

IDENTITY = "affine_map<(n, c, h, w) -> (n, c, h, w)>"
CHANNEL = "affine_map<(n, c, h, w) -> (c)>"
PARALLEL = '["parallel", "parallel", "parallel", "parallel"]'


class Network:
    """A builder of an NCHW network on i32, whose results are exact in any order."""

    def __init__(self, batch, channels, size):
        self.batch, self.channels, self.size = batch, channels, size
        self.parameters, self.lines, self.results = [], [], []
        self.value = self.add_parameter([batch, channels, size, size])[0]
        self.lines.append(f"%batch = tensor.dim {self.value}, %c0 : {self.type}")

    @property
    def type(self):
        return format_shaped_type([self.batch, self.channels, self.size, self.size], "i32")

    def add_parameter(self, shape):
        self.parameters.append((f"%arg{len(self.parameters)}", format_shaped_type(shape, "i32")))
        return self.parameters[-1]

    def add_op(self, text):
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name

    def create_init(self, kind):
        if kind == "argument":
            return self.add_parameter([self.batch, self.channels, self.size, self.size])[0]
        empty = self.add_op(f"tensor.empty({'%batch' * (self.batch == '?')}) : {self.type}")
        if kind == "bias":
            bias, bias_type = self.add_parameter([self.channels])
            return self.add_op(
                f"linalg.broadcast ins({bias} : {bias_type}) outs({empty} : {self.type}) dimensions = [0, 2, 3]"
            )
        return self.add_op(f"linalg.fill ins(%one : i32) outs({empty} : {self.type}) -> {self.type}")

    def add_window(self, name, filter_shape, channels, stride=1, init="fill"):
        source_type, (weights, weights_type) = self.type, self.add_parameter(filter_shape)
        self.channels, self.size = channels, (self.size - filter_shape[-1]) // stride + 1
        self.value = self.add_op(
            f"linalg.{name} {{strides = dense<{stride}> : vector<2xi64>}} "
            f"ins({self.value}, {weights} : {source_type}, {weights_type}) "
            f"outs({self.create_init(init)} : {self.type}) -> {self.type}"
        )

    def add_convolution(self, channels, taps, stride=1, init="fill"):
        self.add_window("conv_2d_nchw_fchw", [channels, self.channels, taps, taps], channels, stride, init)

    def add_grouped_convolution(self, features_per_group):
        group_count = next((count for count in (2, 3) if self.channels % count == 0), self.channels)
        group_size, groups = self.channels // group_count, "[[0], [1, 2], [3], [4]]"

        def format_grouped_type(channel_count):
            return format_shaped_type([self.batch, group_count, channel_count, self.size, self.size], "i32")

        batch, source_type = "%batch" if self.batch == "?" else self.batch, format_grouped_type(group_size)
        source = self.add_op(
            f"tensor.expand_shape {self.value} {groups} output_shape "
            f"[{batch}, {group_count}, {group_size}, {self.size}, {self.size}] : {self.type} into {source_type}"
        )
        weights, weights_type = self.add_parameter([group_count, features_per_group, group_size, 2, 2])
        self.channels, self.size = group_count * features_per_group, self.size - 1
        init, type_ = self.add_parameter([self.batch, group_count, features_per_group, self.size, self.size])
        result = self.add_op(
            f"linalg.conv_2d_ngchw_gfchw ins({source}, {weights} : {source_type}, {weights_type}) "
            f"outs({init} : {type_}) -> {type_}"
        )
        self.value = self.add_op(f"tensor.collapse_shape {result} {groups} : {type_} into {self.type}")

    def add_pad(self, low, high):
        source_type, self.size = self.type, self.size + low + high
        self.value = self.add_op(
            f"tensor.pad {self.value} low[0, 0, {low}, {high}] high[0, 0, {high}, {low}] {{\n"
            f"^bb0(%n: index, %c: index, %h: index, %w: index): tensor.yield %one : i32 }} "
            f": {source_type} to {self.type}"
        )

    def add_scale(self, index_dim):
        """Multiply by a value for each channel, and add the index along `index_dim`."""
        scale, scale_type = self.add_parameter([self.channels])
        self.value = self.add_op(f"""linalg.generic {{indexing_maps = [{IDENTITY}, {CHANNEL}, {IDENTITY}],
            iterator_types = {PARALLEL}}} ins({self.value}, {scale} : {self.type}, {scale_type})
            outs({self.create_init("fill")} : {self.type}) {{
          ^bb0(%x: i32, %s: i32, %out: i32):
            %i = linalg.index {index_dim} : index
            %offset = arith.index_cast %i : index to i32
            %product = arith.muli %x, %s : i32
            %sum = arith.addi %product, %offset : i32
            linalg.yield %sum : i32
        }} -> {self.type}""")

    def add_residual(self):
        shortcut = self.value
        self.add_pad(1, 1)
        self.add_convolution(self.channels, 3)
        self.value = self.add_op(
            f"linalg.add ins({shortcut}, {self.value} : {self.type}, {self.type}) "
            f"outs({shortcut} : {self.type}) -> {self.type}"
        )

    def add_concat(self):
        """Concatenate the value with an argument along the channels."""
        first_type, (second, second_type) = self.type, self.add_parameter([self.batch, 5, self.size, self.size])
        self.channels += 5
        self.value = self.add_op(
            f"tensor.concat dim(1) {second}, {self.value} : ({second_type}, {first_type}) -> {self.type}"
        )

    def add_transposed_round_trip(self):
        """Transpose to channels-last, square the value there, and transpose back, as around a layer norm."""
        type_ = format_shaped_type([self.batch, self.size, self.size, self.channels], "i32")
        empty = self.add_op(f"tensor.empty({'%batch' * (self.batch == '?')}) : {type_}")
        transposed = self.add_op(
            f"linalg.transpose ins({self.value} : {self.type}) outs({empty} : {type_}) permutation = [0, 2, 3, 1]"
        )
        squares = self.add_op(f"arith.muli {transposed}, {transposed} : {type_}")
        self.value = self.add_op(
            f"linalg.transpose ins({squares} : {type_}) outs({self.create_init('fill')} : {self.type}) "
            "permutation = [0, 3, 1, 2]"
        )

    def add_square_and_sum(self, kept_loops="nc"):
        """Square the value, and return its sum over all but `kept_loops` too, from one op."""
        extents = dict(zip("nchw", (self.batch, self.channels, self.size, self.size)))
        sums, sums_type = self.add_parameter([extents[loop] for loop in kept_loops])
        iterators = ", ".join('"parallel"' if loop in kept_loops else '"reduction"' for loop in extents)
        name = self.add_op(f"""linalg.generic {{
            indexing_maps = [{IDENTITY}, {IDENTITY}, affine_map<(n, c, h, w) -> ({", ".join(kept_loops)})>],
            iterator_types = [{iterators}]}}
            ins({self.value} : {self.type}) outs({self.create_init("fill")}, {sums} : {self.type}, {sums_type}) {{
          ^bb0(%x: i32, %out: i32, %total: i32):
            %square = arith.muli %x, %x : i32
            %sum = arith.addi %total, %square : i32
            linalg.yield %square, %sum : i32, i32
        }} -> ({self.type}, {sums_type})""")
        self.lines[-1] = self.lines[-1].replace(name, f"{name}:2", 1)
        self.value = f"{name}#0"
        self.results.append((f"{name}#1", sums_type))

    def format(self):
        names, types = zip(*self.results, (self.value, self.type))
        parameters = ", ".join(map(": ".join, self.parameters))
        return f"""func.func @main({parameters}) -> ({", ".join(types)}) {{
          %c0 = arith.constant 0 : index
          %one = arith.constant 1 : i32
          {"\n".join(self.lines)}
          return {", ".join(names)} : {", ".join(types)}
        }}"""


def build_random_network(rng):
    network = Network(rng.choice([1, 2, "?"]), rng.choice([1, 3, 8]), rng.randint(9, 13))
    network.add_convolution(rng.choice([16, 19]), 3, init=rng.choice(["fill", "bias", "argument"]))
    layers = [
        lambda: network.add_convolution(rng.choice([1, 5, 17]), 1, rng.choice([1, 2]), "bias"),
        lambda: network.add_window("depthwise_conv_2d_nchw_chw", [network.channels, 2, 2], network.channels),
        lambda: network.add_window("pooling_nchw_sum", [2, 2], network.channels, 2),
        lambda: network.add_scale(rng.randrange(4)),
        lambda: network.results.append((network.value, network.type)),
        lambda: network.add_grouped_convolution(rng.choice([1, 8])),
        network.add_residual,
        network.add_concat,
        lambda: network.add_square_and_sum(rng.choice(["nc", "nhw"])),
        network.add_transposed_round_trip,
    ]
    for layer in rng.sample(layers, 3):
        network.add_pad(rng.randrange(2), 1)
        layer()
    network.add_residual()
    return network.format()


@pytest.mark.parametrize("seed", range(8))
def test_a_random_network_keeps_its_results(seed):
    text = build_random_network(random.Random(seed))
    compiled = assert_matches_interpreter(text, schedule="unfused" if seed % 4 == 0 else "auto")
    assert "channels-last" in compiled.explain()


@pytest.mark.parametrize(("batch", "kept_loops"), [(2, "nc"), ("?", "nc"), (2, "nhw")])
def test_the_layout_continues_through_concatenations_and_ops_with_two_results(batch, kept_loops):
    network = Network(batch, 3, 12)
    network.add_convolution(16, 3)
    network.add_square_and_sum(kept_loops)
    network.add_concat()
    network.add_convolution(19, 3)
    text = str(assert_matches_interpreter(network.format(), schedule="auto").ir)
    assert "10x10x21xi32" in text and "16x10x10xi32" not in text


def test_the_layout_resumes_at_a_pointwise_convolution_of_transposed_data():
    network = Network(2, 3, 12)
    network.add_convolution(16, 3)
    network.add_transposed_round_trip()
    network.add_convolution(24, 1, init="bias")
    network.add_convolution(19, 3)
    text = str(assert_matches_interpreter(network.format(), schedule="auto").ir)
    assert "10x10x24xi32" in text and "24x10x10xi32" not in text


@pytest.mark.parametrize(("batch", "schedule"), [(2, "auto"), ("?", "auto"), (2, "unfused")])
def test_a_grouped_convolution_reads_channels_last_data_in_place(batch, schedule):
    network = Network(batch, 3, 12)
    network.add_convolution(32, 3)
    network.add_pad(1, 1)
    network.add_grouped_convolution(16)
    text = str(assert_matches_interpreter(network.format(), schedule=schedule).ir)
    assert "12x12x2x16xi32" in text and "16x12x12xi32" not in text


def test_a_single_convolution_keeps_its_layout():
    network = Network(1, 8, 20)
    network.add_convolution(32, 3)
    network.add_scale(1)
    assert "channels-last" not in nestjit.jit(network.format()).explain()


def test_tile_sizes_in_a_plan_follow_the_dimensions_of_the_source():
    network = Network(1, 8, 20)
    network.add_convolution(32, 3)
    network.add_convolution(24, 3)
    script = """module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%root: !transform.any_op) {
        %f = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.any_op
        %g = transform.apply_registered_pass "nestjit-plan" with options = {
          "linalg.conv_2d_nchw_fchw#0" = {tiles = [16, 0, 0]}} to %f : (!transform.any_op) -> !transform.any_op
        transform.yield
      }
    }"""
    text = f"{network.format()}\n{script}"
    compiled = assert_matches_interpreter(text, generate_arguments(text, name="main"), "script")
    assert "tensor<18x18x16xi32>" in str(compiled.ir)

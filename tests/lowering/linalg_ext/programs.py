"""The text of functions with one scan, scatter, sort or top-k, whose operands are the arguments."""

import numpy as np

from tests.properties.writer import DTYPES

ELEMENTS = {np.dtype(dtype): element for element, dtype in DTYPES.items() if element != "index"}
ELEMENTS |= {np.dtype(np.uint8): "ui8", np.dtype(np.complex64): "complex<f32>"}


def format_type(array, kind="tensor", is_dynamic=False):
    return f"{kind}<{''.join('?x' if is_dynamic else f'{size}x' for size in array.shape)}{ELEMENTS[array.dtype]}>"


def build_program(header, inputs, outputs, body, kind="tensor", dynamic=(), epilogue=None):
    """Return a function of `inputs` and `outputs`, of which those at the positions in `dynamic` have `?` sizes.

    `body` has the block's arguments, its ops and the yielded value, separated by semicolons. In it, `$` is the element
    type of the first operand. `epilogue` has the ops that use the results `%r`, and the returned values with types.
    """
    types = [format_type(array, kind, position in dynamic) for position, array in enumerate([*inputs, *outputs])]
    names = [f"%p{position}" for position in range(len(types))]
    arguments, *statements, yielded = body.replace("$", ELEMENTS[[*inputs, *outputs][0].dtype]).split(";")
    count, result_types = len(inputs), ", ".join(types[len(inputs) :])
    results = f"{', '.join(f'%r#{index}' for index in range(len(outputs)))} : {result_types}"
    *epilogue_ops, returned = (epilogue or (results if kind == "tensor" else "")).split(";")
    return f"""
    func.func @main({", ".join(map(": ".join, zip(names, types)))}) -> ({returned.partition(":")[2]}) {{
      {f"%r:{len(outputs)} = " * (kind == "tensor")}{header}
          {f"ins({', '.join(names[:count])} : {', '.join(types[:count])})" * bool(count)}
          outs({", ".join(names[count:])} : {result_types}) {{
      ^bb0({arguments}):
        {chr(10).join(statements)}
        {header.partition(".")[0]}.yield {yielded}
      }} {f"-> {result_types}" * (kind == "tensor")}
      {chr(10).join(epilogue_ops)}
      return {returned}
    }}"""


def format_binary_body(name):
    return f"%a: $, %b: $; %y = {name} %a, %b : $; %y : $"


def format_comparator(comparison, payload="i64"):
    return f"%a: $, %b: $, %i: {payload}, %j: {payload}; {comparison}; %y : i1"

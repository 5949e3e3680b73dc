"""Builders for programs of `linalg.generic` ops whose results depend on every operand and loop."""

import nestjit


def format_tensor_type(shape):
    return f"tensor<{''.join(f'{size}x' for size in shape)}i64>"


def format_generic(result, loops, operands, uses=("index", "output")):
    """Format a generic that hashes `operands`: (name, shape, subscripts), output last. Uppercase loops reduce."""
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({subscripts})>" for _, _, subscripts in operands)
    iterator_types = ", ".join('"reduction"' if loop.isupper() else '"parallel"' for loop in loops)
    *inputs, (output, shape, _) = operands
    terms = [f"%e{index}" for index in range(len(inputs))]
    body = ["%t0 = arith.constant 1 : i64", "%k = arith.constant 3 : i64"]
    for index in range(len(loops)) if "index" in uses else []:
        body += [f"%i{index} = linalg.index {index} : index", f"%n{index} = arith.index_cast %i{index} : index to i64"]
        terms.append(f"%n{index}")
    for index, term in enumerate(terms + [f"%e{len(inputs)}"] * ("output" in uses)):
        body += [f"%m{index} = arith.muli %t{index}, %k : i64", f"%t{index + 1} = arith.addi %m{index}, {term} : i64"]
    body.append(f"linalg.yield {body[-1].split()[0]} : i64")
    names, types = (
        ", ".join(name for name, _, _ in inputs),
        ", ".join(format_tensor_type(shape) for _, shape, _ in inputs),
    )
    arguments = ", ".join(f"%e{index}: i64" for index in range(len(operands)))
    lines = "\n".join(body)
    return f"""{result} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterator_types}]}}
      {f"ins({names} : {types})" if inputs else ""} outs({output} : {format_tensor_type(shape)}) {{
      ^bb0({arguments}):\n{lines}\n}} -> {format_tensor_type(shape)}\n"""


def build_function(arguments, body, results):
    parameters = ", ".join(f"{name}: {format_tensor_type(shape)}" for name, shape in arguments.items())
    result_types = ", ".join(map(format_tensor_type, results.values()))
    terminator = f"return {', '.join(results)} : {result_types}"
    return nestjit.parse(f"func.func @main({parameters}) -> ({result_types}) {{\n{body}\n{terminator}\n}}")

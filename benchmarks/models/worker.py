"""Exports one case, or times one engine on it. It imports only that engine, which may have its own Python version."""

import json
import os
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

THREAD_COUNT = os.process_cpu_count()
_MIN_CALL_COUNT, _MIN_SECONDS = 10, 1.0


def build_case(name):
    import torch

    from benchmarks.models.networks import NETWORKS
    from benchmarks.models.operators import OPERATORS

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    module, inputs = (NETWORKS | OPERATORS)[name]()
    return module.eval(), inputs


def export_case(path):
    import torch

    import nestjit

    module, inputs = build_case(path.name)
    nestjit.from_torch(module, *inputs).save(path.with_suffix(".mlir"))
    if list(module.parameters()):
        torch.onnx.export(module, tuple(inputs), path.with_suffix(".onnx"), verbose=False)
    np.savez(path.with_suffix(".npz"), *(tensor.numpy() for tensor in inputs), expected=module(*inputs).numpy())


def load_engine(engine, path, arrays):
    """Return a function without arguments that runs the case."""
    if engine.startswith("nestjit"):
        import nestjit

        compiled = nestjit.jit(path.with_suffix(".mlir"), fastmath=engine == "nestjit_fastmath")
        return lambda: compiled(*arrays)
    if engine == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREAD_COUNT
        session = onnxruntime.InferenceSession(path.with_suffix(".onnx"), options)
        inputs = dict(zip((parameter.name for parameter in session.get_inputs()), arrays))
        return lambda: session.run(None, inputs)[0]
    if engine == "openvino":
        import openvino

        properties = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREAD_COUNT}
        request = openvino.compile_model(path.with_suffix(".onnx"), "CPU", properties).create_infer_request()
        return lambda: request.infer(arrays, share_inputs=True)[0]
    import torch

    module, tensors = build_case(path.name)
    module = torch.compile(module, dynamic=False) if engine == "inductor" else module
    return lambda: module(*tensors)


def time_engine(engine, path):
    """Return the median seconds per call, after checking the result against PyTorch's."""
    data = dict(np.load(path.with_suffix(".npz")))
    expected = data.pop("expected")
    run_case = load_engine(engine, path, list(data.values()))
    np.testing.assert_allclose(run_case(), expected, rtol=0, atol=2e-4 * np.abs(expected).max())
    timestamps = [time.perf_counter()]
    while len(timestamps) <= _MIN_CALL_COUNT or timestamps[-1] - timestamps[0] < _MIN_SECONDS:
        run_case()
        timestamps.append(time.perf_counter())
    return median(np.diff(timestamps))


if __name__ == "__main__":
    engine_name, case_path = sys.argv[1], Path(sys.argv[2])
    print(json.dumps(export_case(case_path) if engine_name == "export" else time_engine(engine_name, case_path)))

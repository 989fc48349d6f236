"""ONNX Runtime on the CPU, with every tensor bound beforehand so that a call copies nothing."""

from types import ModuleType

import onnx
import onnxruntime

from peers import arrays, timing
from peers.arrays import Array, Arrays
from peers.cases import Case, Machine
from peers.libraries import Contender


def version() -> str:
    """The library's name and version."""
    return f"onnxruntime {onnxruntime.__version__}"


def _element_type(array: Array) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))


def _declare(tensors: Arrays) -> list[onnx.ValueInfoProto]:
    declare = onnx.helper.make_tensor_value_info
    return [declare(name, _element_type(a), a.shape) for name, a in tensors.items()]


def prepare(
    _name: str, operator: ModuleType, case: Case, inputs: Arrays, machine: Machine
) -> Contender:
    """A model's parameters become initializers, which ONNX Runtime may fold and pack."""
    fed = {name: inputs[name] for name in operator.ACTIVATIONS}
    constants = [onnx.numpy_helper.from_array(a, n) for n, a in inputs.items() if n not in fed]
    outputs = {name: arrays.empty(of) for name, of in case.tensors.items() if name not in inputs}
    nodes = operator.onnx_nodes(case)
    graph = onnx.helper.make_graph(nodes, case.op, _declare(fed), _declare(outputs), constants)
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = machine.threads
    options.log_severity_level = 3
    providers = ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    binding = session.io_binding()
    for bind, tensors in ((binding.bind_input, fed), (binding.bind_output, outputs)):
        for name, array in tensors.items():
            bind(name, "cpu", 0, _element_type(array), array.shape, array.ctypes.data)

    def run() -> Arrays:
        session.run_with_iobinding(binding)
        return outputs

    return Contender(timing.on_the_host(run), run)

"""Eight-bit weights for an ONNX file. Activations are scaled as it runs, so no data is needed."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

from .graphs import MODEL, WEIGHTS

_BLOCK = 64
_RUNTIME = "com.microsoft"  # the domain of onnxruntime's own operators


def quantise(folder: Path, *, by_blocks: bool) -> None:
    """`by_blocks` has a tenth of the error, and takes up to twice as long on a batch."""
    model, is_large = onnx.load(folder / MODEL), (folder / WEIGHTS).exists()
    (folder / WEIGHTS).unlink(missing_ok=True)
    del model.graph.value_info[:]
    _quantise_tables(model.graph)
    if by_blocks:
        _quantise_blocks(model)
        onnx.save(model, folder / MODEL, save_as_external_data=is_large, location=WEIGHTS)
        return
    logging.disable(logging.WARNING)  # advice on steps that the exporter has already taken
    try:
        quantize_dynamic(
            model,
            folder / MODEL,
            op_types_to_quantize=["MatMul"],
            nodes_to_exclude=_heads(model.graph),
            per_channel=True,
            # Processors without VNNI overflow on the full range, and would give other results.
            reduce_range=True,
            weight_type=QuantType.QInt8,
            use_external_data_format=is_large,
        )
    finally:
        logging.disable(logging.NOTSET)


def _quantise_blocks(model: Any) -> None:
    """Weights and activations get a scale for each few numbers, so an outlier spoils only those."""
    graph, done = model.graph, set()
    weights = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    for node in graph.node:
        if node.op_type != "MatMul" or (name := node.input[1]) not in weights:
            continue
        inputs, outputs = weights[name].dims
        if name not in done:
            done.add(name)
            rows = np.pad(numpy_helper.to_array(weights[name]).T, ((0, 0), (0, -inputs % _BLOCK)))
            whole, scales = _rounded(rows.reshape(outputs, -1, _BLOCK))
            shifted = (whole + 128).astype(np.uint8)
            graph.initializer.append(numpy_helper.from_array(shifted, f"{name}.blocks"))
            graph.initializer.append(numpy_helper.from_array(scales[..., 0], f"{name}.scales"))
        sizes: Any = {"K": inputs, "N": outputs, "bits": 8, "block_size": _BLOCK}
        operands = [node.input[0], f"{name}.blocks", f"{name}.scales"]
        options = {"domain": _RUNTIME, "accuracy_level": 4, **sizes}  # 4: multiply in int8
        node.CopyFrom(helper.make_node("MatMulNBits", operands, list(node.output), **options))
    model.opset_import.append(helper.make_opsetid(_RUNTIME, 1))
    _drop_unused(graph)


def _rounded(rows: Any) -> tuple[Any, Any]:
    """Whole numbers up to ±127, and the scale of each row."""
    scales = (np.abs(rows).max(-1, keepdims=True) / 127).clip(1e-30).astype(np.float32)
    return np.round(rows / scales), scales


def _drop_unused(graph: Any) -> None:
    used = {name for node in graph.node for name in node.input}
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in used:
            del graph.initializer[place]


def _heads(graph: Any) -> list[str]:
    """Products on one vector a text cost little and decide much, so they stay in float32."""
    names = [node.name for node in graph.node if node.op_type == "Gemm"]
    return names + [f"{name}_MatMul" for name in names]  # what the quantiser turns them into


def _quantise_tables(graph: Any) -> None:
    """Each row of an embedding table gets its own scale; onnxruntime would give them all one."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes, done = [], set()
    for node in graph.node:
        table = weights.get(node.input[0]) if node.op_type == "Gather" else None
        is_table = table and table.data_type == onnx.TensorProto.FLOAT and len(table.dims) == 2
        if not is_table or any(axis.i for axis in node.attribute):
            nodes.append(node)
            continue
        (name, ids), (out,) = node.input, node.output
        if name not in done:
            done.add(name)
            whole, scales = _rounded(numpy_helper.to_array(weights[name]))
            graph.initializer.append(numpy_helper.from_array(whole.astype(np.int8), f"{name}.int8"))
            graph.initializer.append(numpy_helper.from_array(scales, f"{name}.scale"))
        nodes += [
            helper.make_node("Gather", [f"{name}.int8", ids], [f"{out}.int8"]),
            helper.make_node("Gather", [f"{name}.scale", ids], [f"{out}.scale"]),
            helper.make_node("Cast", [f"{out}.int8"], [f"{out}.whole"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [f"{out}.whole", f"{out}.scale"], [out]),
        ]
    del graph.node[:]
    graph.node.extend(nodes)
    _drop_unused(graph)

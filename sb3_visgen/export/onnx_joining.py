"""Put one ONNX graph before another."""

from typing import Any

from sb3_visgen.export.network import REPAIRED

_PREFIX = "front_end/"


def _opset(model: Any) -> int:
    return next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))


def _unused_prefix(model: Any) -> str:
    """The graph may have a front end already."""
    names, prefix = [name for node in model.graph.node for name in node.output], _PREFIX
    while any(name.startswith(prefix) for name in names):
        prefix += _PREFIX
    return prefix


def put_before(front_end: Any, content: bytes) -> Any:
    """
    A model with the inputs and outputs of the one in ``content``.

    :param front_end: Takes some of those inputs, and gives each under its name after ``REPAIRED``. Any other outputs of
        it come after the model's.
    """
    import onnx
    import onnx.version_converter

    original = onnx.load_model_from_string(content)
    inputs, prefix = list(original.graph.input), _unused_prefix(original)
    names = {f"{prefix}{entry.name}": entry.name for entry in front_end.graph.input}
    opset, ir_version = max(map(_opset, (front_end, original))), max(front_end.ir_version, original.ir_version)
    first, second = (
        model if _opset(model) == opset else onnx.version_converter.convert_version(model, opset)
        for model in (onnx.compose.add_prefix(front_end, prefix), original)
    )
    first.ir_version = second.ir_version = ir_version
    joined = onnx.compose.merge_models(first, second, [(f"{prefix}{REPAIRED}{name}", name) for name in names.values()])

    others = [entry for entry in front_end.graph.output if not entry.name.startswith(REPAIRED)]
    names |= {f"{prefix}{entry.name}": entry.name for entry in others}
    for node in joined.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    del joined.graph.input[:], joined.graph.output[:]
    joined.graph.input.extend(inputs)
    joined.graph.output.extend([*second.graph.output, *others])
    # Each of the two has brought its own entries.
    versions = {entry.domain: entry.version for entry in joined.opset_import}
    del joined.opset_import[:]
    joined.opset_import.extend(onnx.helper.make_opsetid(domain, version) for domain, version in versions.items())
    return joined

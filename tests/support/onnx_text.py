"""Models that are written in ONNX's text format."""

import onnx

import fusionviz


def load_text(folder, text, opset=18, **sizes):
    imports = f'"": {opset}, "local": 1, "com.microsoft": 1'
    onnx.save(
        onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}"), folder / "m.onnx"
    )
    return fusionviz.load(folder / "m.onnx", **sizes)


def assert_agrees_with_onnx_runtime(graph, tolerance=1e-5):
    verified = fusionviz.verify(graph)
    assert (verified.problems, verified.checks[-1].against) == ([], "ONNX Runtime"), verified.notes
    assert verified.checks[-1].error <= tolerance

"""Export to ONNX, so that a trained model can be served without symrt. It needs the `onnx` package."""

from symrt.onnx.export import GraphBuilder, export_model

__all__ = ["GraphBuilder", "export_model"]

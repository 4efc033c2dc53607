"""The whole detector as one ONNX file of standard operators. Needs the `export` extra."""

from handrot.portable.model import export_onnx

__all__ = ["export_onnx"]

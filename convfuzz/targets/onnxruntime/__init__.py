"""ONNX Runtime, through its own Python package."""

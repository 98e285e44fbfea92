"""OpenVINO, through its own Python package and its reader of ONNX files."""

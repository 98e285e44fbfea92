"""ONNX Runtime's names for what a plan states, for the target and its reproducer alike."""

LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "extended": "ORT_ENABLE_EXTENDED",
    "basic": "ORT_ENABLE_BASIC",
    "none": "ORT_DISABLE_ALL",
}
"""The levels of optimization, the default first."""

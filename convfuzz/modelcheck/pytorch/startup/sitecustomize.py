"""Starts the recorder in a Python process, before the program's first line.

`convfuzz model` puts this folder on PYTHONPATH. So the program starts as it always does, may set variables
before it imports PyTorch, and has its child processes recorded too, whatever launches them.
"""

import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
_PACKAGE = _HERE.parents[2]


def _run(spec: Any) -> None:
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


# By its file, since this Python may not have convfuzz on its path.
_run(importlib.util.spec_from_file_location("convfuzz", _PACKAGE / "__init__.py"))
importlib.import_module("convfuzz.modelcheck.pytorch.recorder.process").record()
# This folder stays on the path, from which some launchers make their children's PYTHONPATH.
_OTHERS = [folder for folder in sys.path if folder != str(_HERE)]
if _hidden := importlib.machinery.PathFinder.find_spec("sitecustomize", _OTHERS):
    _run(_hidden)

"""What the tests on ONNX runtimes share. None imports a runtime, which would start its telemetry."""

import importlib.metadata

import pytest

from convfuzz.targets.registry import resolve

# The releases whose faults some tests rely on. .ci/run installs these.
_FAULTY = {"onnxruntime": "1.32.", "openvino": "2026.5."}


def needs(name):
    return pytest.mark.skipif(not resolve(name).kind.is_installed(), reason=f"needs the {name} extra")


def needs_faults_of(name):
    has = resolve(name).kind.is_installed() and importlib.metadata.version(name).startswith(_FAULTY[name])
    return pytest.mark.skipif(not has, reason=f"needs {name} {_FAULTY[name]}*")


each_runtime = pytest.mark.parametrize("runtime", [pytest.param(name, marks=needs(name)) for name in _FAULTY])

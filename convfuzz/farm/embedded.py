"""The Ray that a campaign starts for itself, which listens on loopback and contacts no other address."""

import os
import re
import secrets
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from convfuzz.errors import UserError
from convfuzz.farm.loading import QUIET, first_line, import_ray
from convfuzz.gpus import visible_devices

# The releases in which strace showed that `stay_on_loopback` works. To add one, run tests/farm/test_rays.py
# with it in CONVFUZZ_TEST_RAYS, and with NEWEST raised: that traces it where nothing can get out.
OLDEST, NEWEST = (2, 52), (2, 61)
_REQUIREMENT = f"ray>={OLDEST[0]}.{OLDEST[1]},<{NEWEST[0]}.{NEWEST[1] + 1}"
# Results are a few kilobytes, and Ray would otherwise reserve 30% of the memory for them.
_OBJECT_STORE_BYTES = 256 * 2**20
# A socket's path holds 107 bytes. Ray adds up to 64 to our folder's, and that adds 18 to its parent's.
_LONGEST_TMPDIR = 25
# These describe the job or the cluster that convfuzz was started in.
_OF_ANOTHER_RAY = ("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_REDIS_ADDRESS", "RAY_GCS_SERVER_PORT")


def folder_parent() -> str:
    """Where the folder for Ray's logs and sockets goes."""
    wanted = os.path.abspath(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())  # noqa: PTH100
    return wanted if len(os.fsencode(wanted)) <= _LONGEST_TMPDIR and Path(wanted).is_dir() else "/tmp"


def version_problem(version: str) -> str | None:
    """Why convfuzz doesn't start this version of Ray itself, if it doesn't."""
    if OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST:
        return None
    return _unsure(version)


def stay_on_loopback() -> None:
    """Keeps each Ray that this process starts on loopback, or raises UserError. Call it before any import.

    A default Ray looks up its route to a public address, and asks cloud metadata hosts who it is.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    ray = import_ray()
    node, constants = ray._private.node.Node, ray._private.ray_constants
    hooks_hold = hasattr(node, "start_api_server") and not getattr(constants, "ENABLE_RAY_CLUSTER", True)
    if version_problem(ray.__version__) or not hooks_hold:
        raise UserError(_unsure(ray.__version__))
    # The dashboard's process does that asking, and starts even with include_dashboard=False.
    node.start_api_server = lambda *_, **__: None


def start(folder: Path) -> None:
    """Starts Ray with its files in `folder`, and connects to it."""
    home = str(Path(__file__).resolve().parents[2])
    if home != sysconfig.get_path("purelib"):  # A checkout, which the workers may not find by themselves.
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [home, os.environ.get("PYTHONPATH")]))
    for name in _OF_ANOTHER_RAY:
        os.environ.pop(name, None)
    # At Ray's own niceness of 15, any other load on the machine starves the workers, and looks like a hang.
    os.environ.setdefault("RAY_worker_niceness", "0")
    # Loopback is open to the machine's other users, and older Rays ask them for no token.
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    # Under `uv run`, Ray would copy the current folder and install its project again for the workers.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    stay_on_loopback()
    try:
        ray = import_ray()
        ray.init(
            address="local",
            num_cpus=_usable_cores(ray),
            num_gpus=_named_slices() or None,
            include_dashboard=False,
            resources={"TPU": 0},  # Counting TPUs asks a metadata host too.
            object_store_memory=_OBJECT_STORE_BYTES,
            _temp_dir=str(folder),
            **QUIET,
        )
    except Exception as error:
        raise UserError(f"Ray doesn't start here: {first_line(error)}.") from None


def _usable_cores(ray: Any) -> int:
    """Ray knows a container's quota, but not the affinity with which Slurm or taskset confines a job."""
    within_quota = ray._private.utils.get_num_cpus(override_docker_cpu_warning=True)
    return max(1, min(int(within_quota), len(os.sched_getaffinity(0))))


def _named_slices() -> int:
    """How many MIG slices the job was given. Ray would count their GPU once, and use only the first."""
    return sum(each.startswith("MIG-") for each in visible_devices())


def _unsure(version: str) -> str:
    return (
        f"convfuzz can't be sure that Ray {version} stays on loopback, so it doesn't start it. "
        f"Run: pip install '{_REQUIREMENT}'. Or start a Ray yourself, and name it with --address."
    )

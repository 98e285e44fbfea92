"""A program that asks a conda channel through py-rattler, in a process of its own as pip is.

list CHANNEL SPEC FOLDER       writes the versions that match to FOLDER/versions.json
install CHANNEL SPEC FOLDER    makes FOLDER an environment with that package, and runs none of its scripts
"""

import asyncio
import json
import os
import sys
from pathlib import Path

try:
    import rattler
except ImportError:
    sys.exit("that needs py-rattler. Run: pip install py-rattler")

# For each request: enough for a channel's whole index on a slow line.
_TIMEOUT_SECONDS = 300


async def list_versions(channel: str, spec: str, folder: Path) -> None:
    gateway = rattler.Gateway(folder, client=rattler.Client(timeout=_TIMEOUT_SECONDS))
    platforms: list[rattler.Subdir] = [rattler.Subdir.current(), rattler.Subdir("noarch")]
    found = await gateway.query([channel], platforms, [spec], recursive=False, channel_relations="disabled")
    versions = {str(record.version) for records in found for record in records}
    (folder / "versions.json").write_text(json.dumps(sorted(versions)))


async def install(channel: str, spec: str, folder: Path) -> None:
    client, cache = rattler.Client(timeout=_TIMEOUT_SECONDS), folder.with_name("cache")
    records = await rattler.solve(
        [channel],
        [spec],
        gateway=rattler.Gateway(cache, client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
        channel_relations="disabled",
    )
    await rattler.install(
        records, folder, cache, execute_link_scripts=False, show_progress=False, client=client
    )


if __name__ == "__main__":
    action, channel, spec, folder = sys.argv[1:]
    try:
        asyncio.run({"list": list_versions, "install": install}[action](channel, spec, Path(folder)))
    except Exception as error:  # py-rattler's errors have no class in common.
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    # Its threads may still call into Python, which kills the process if the interpreter is shutting down.
    os._exit(0)

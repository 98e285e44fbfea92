"""Takes the user's folders out of text that a report quotes, such as an error message or a log."""

import re
import sys
import tempfile
from pathlib import Path

from convfuzz.records.environment import Environment
from convfuzz.targets.spec import TargetSpec

# The folders of an absolute path. A slash after a word, as in engine1/default or a URL, starts none.
_FOLDERS = r"""(?<![\w.:/)\]])~?/(?:[^\s/"']+/)+"""
_LEFT_OUT = "…/"


class Anonymizer:
    """It knows the likely folders, since one with a space in its name can't be told from the next words."""

    def __init__(self, spec: TargetSpec, *environments: Environment | None) -> None:
        files = [spec.home, *(file for each in environments if each for file in each.libraries)]
        folders: list[str | Path] = [Path.cwd(), Path.home(), sys.prefix, tempfile.gettempdir()]
        folders += [spec.library or "", *spec.search_path, *(Path(file).parent for file in files)]
        known = {str(each) for path in map(Path, folders) for each in (path, *path.parents)}
        longest_first = sorted((each for each in known if each.startswith("/") and each != "/"), key=len)[
            ::-1
        ]
        start = "|".join(map(re.escape, longest_first))
        self._pattern = re.compile(rf"""(?<![\w.])(?:{start})(?:/(?:[^\s/"']+/)*|(?![\w-]))|{_FOLDERS}""")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(_LEFT_OUT, text)

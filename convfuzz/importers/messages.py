"""What the user hears about an input: each message once, with its file and line, and not too many."""

from collections.abc import Callable

from convfuzz.account import Account, Entry, Fate
from convfuzz.errors import InvalidCase

# About one screen. A long log may have thousands of convolutions that no case can stand for.
MAX_MESSAGES = 20
_SKIPPED = "Skipped. "


class Messages:
    """Messages wait for the first case. If none comes, the reasons for skipping become the error."""

    def __init__(
        self, name: str | None, has_lines: bool, warn: Callable[[str], None], account: Account
    ) -> None:
        self._name, self._has_lines, self._warn, self._account = name, has_lines, warn, account
        self._told: set[str] = set()
        self._waiting: list[tuple[int, str, str | None]] | None = []
        self._skipped = self._untold = 0

    def error(self, number: int, text: str) -> InvalidCase:
        return InvalidCase(self._placed(number, text))

    def skip(self, number: int, reason: str, file: str | None = None) -> None:
        """A record has no case, so it stays unchecked."""
        place = f"{file or self._name or 'the text'}, line {number}"
        self._account.add("case", Entry(Fate.UNCHECKED, reason), place)
        self._skipped += 1
        self.note(number, _SKIPPED + reason, file)

    def note(self, number: int, text: str, file: str | None = None) -> None:
        """`file` is given for a line of another file than the input."""
        if text in self._told or len(self._told) >= MAX_MESSAGES:
            self._untold += text.startswith(_SKIPPED)
            return
        self._told.add(text)
        if self._waiting is None:
            self._warn(self._placed(number, text, file))
        else:
            self._waiting.append((number, text, file))

    def release(self) -> None:
        """There is a case, so what was skipped is only worth a warning."""
        waiting, self._waiting = self._waiting, None
        for message in waiting or ():
            self._warn(self._placed(*message))

    def finish(self) -> None:
        more = f"Skipped {self._untold:,} more, {self._skipped:,} in all."
        if self._waiting and self._skipped:
            reasons = [
                self._placed(number, text.removeprefix(_SKIPPED), file)
                for number, text, file in self._waiting
            ]
            raise InvalidCase("\n".join(reasons + [more] * bool(self._untold)))
        if self._untold:
            self._warn(f"{self._name}: {more}" if self._name else more)

    def _placed(self, number: int, text: str, file: str | None = None) -> str:
        if name := file or self._name:
            return f"{name}, line {number}: {text}"
        return f"Line {number}: {text}" if self._has_lines else text

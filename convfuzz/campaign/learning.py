"""What the workers of one kind of environment have learned together, and pass on to each other."""

from convfuzz.campaign.compiling import CompileTimes
from convfuzz.campaign.costs import EngineCosts
from convfuzz.campaign.messages import Advice, Lessons
from convfuzz.generate.signals import Note


class SharedLearning:
    """A checkpoint keeps none of it: a resumed campaign learns it again as fast as it first did."""

    def __init__(self) -> None:
        self.combinations: set[str] = set()
        self._costs = EngineCosts()
        self._compile_times = CompileTimes()
        self._notes: list[Note] = []
        self._noted: set[tuple[str, ...]] = set()

    def add(self, lessons: Lessons) -> None:
        self._costs.add(lessons.costs)
        self._compile_times.add(lessons.compile_times)
        for note in lessons.notes:
            if note.key not in self._noted:
                self._noted.add(note.key)
                self._notes.append(note)

    def advice(self, notes_sent: int, met: frozenset[str]) -> Advice:
        """For a worker that has had so many of the notes."""
        return Advice(self._costs, self._compile_times, self._notes[notes_sent:], met)

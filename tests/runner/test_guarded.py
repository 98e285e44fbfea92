"""Host guards show every byte that is written to them, however far off, and come back clean."""

import ctypes
import os

import pytest

from convfuzz.oracle.judge import Stray
from convfuzz.runner.child.guarded import Guarded, PageMap

WORD = 0xFFF1


@pytest.fixture(params=["a page map", "no page map", "an empty page map"])
def guarded(request, monkeypatch):
    def refuse(*_):
        raise PermissionError

    if request.param == "an empty page map":
        monkeypatch.setattr(os, "pread", lambda file, size, offset: bytes(size))
    with monkeypatch.context() as patch:
        if request.param == "no page map":
            patch.setattr(os, "open", refuse)
        return Guarded("x", PageMap())


@pytest.mark.parametrize(("size", "offset"), [(0, 0), (1, 3), (4095, 0), (4096, 0), (2**20 + 1, 2)])
@pytest.mark.parametrize("reach", [1, 2, 4097, 2**20])
def test_one_stray_byte_shows_and_is_gone_for_the_next_buffer(guarded, size, offset, reach):
    for place, where in ((-reach, "before the start of x"), (size + reach - 1, "past the end of x")):
        guarded.lay(size, offset, WORD)[:] = 7
        assert guarded.strays() == []
        guarded.lay(size, offset, WORD)
        ctypes.memset(guarded.address + place, 7, 1)
        assert guarded.strays() == [Stray(where, 1, reach)]


def test_a_guard_that_is_only_read_holds_its_word_and_shows_nothing(guarded):
    guarded.lay(6, 0, WORD)
    assert ctypes.string_at(guarded.address - 2**20, 2**21) == b"\xf1\xff" * 2**20
    assert guarded.strays() == []


def test_a_buffer_leaves_nothing_to_later_ones_even_if_its_guards_were_never_checked(guarded):
    for checked in (True, False):
        for size, word in ((3001, WORD), (9, 0xA5A5), (5, WORD), (70_000, WORD), (2_500, WORD)):
            buffer = guarded.lay(size, 2, word)
            assert buffer.tobytes() == (word.to_bytes(2, "little") * size)[:size]
            buffer[:] = 7
            if checked:
                assert guarded.strays() == []
            else:
                ctypes.memset(guarded.address + size + 2**19, 7, 1)
    guarded.lay(5, 2, WORD)
    assert guarded.strays() == []

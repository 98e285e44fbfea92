import math
import random
from functools import cache

import pytest

from convfuzz.generate.chooser import Chooser
from convfuzz.generate.config import load_config, parse_config
from convfuzz.generate.giants import Room, draw_giant
from convfuzz.runner.child.miniature import miniature_of

GIB = 2**30


@cache
def giants(room, count=300, text=None):
    mix = (load_config("giant") if text is None else parse_config(text, "test")).gpu
    return [draw_giant(Chooser(random.Random(seed).randrange), mix, room) for seed in range(count)]


def cases():
    return giants(Room(40 * GIB))


def largest(case):
    return max(case.placements.items(), key=lambda item: item[1].span_bytes)


@pytest.mark.slow
def test_giants_have_every_pass_rank_layout_and_type():
    assert all(case.is_giant for case in cases())
    assert len({(case.op, case.rank) for case in cases()}) == 9
    assert {case.layout for case in cases()} == {"nchw", "nhwc", "chwn"}
    assert {case.dtype for case in cases()} >= {"f16", "bf16", "f32", "f64", "i8"}
    assert len({(case.op, largest(case)[0]) for case in cases()}) == 9


@pytest.mark.parametrize("limit", [2**31, 2**32])
@pytest.mark.parametrize("in_bytes", [True, False])
def test_each_limit_is_passed_just_and_by_far(limit, in_bytes):
    places = [largest(case)[1] for case in cases()]
    sizes = [each.span_bytes // (1 if in_bytes else each.dtype.itemsize) for each in places]
    assert any(limit < size < 1.01 * limit for size in sizes)
    assert any(1.3 * limit < size < 2 * limit for size in sizes)


def test_the_size_comes_through_the_batch_the_channels_one_image_or_the_strides():
    places = [place for role, place in map(largest, cases()) if role != "w"]
    packed = [each.shape for each in places if not each.has_gaps]
    assert any(shape[0] > 2**16 for shape in packed)
    assert any(shape[1] > 2**12 for shape in packed)
    assert any(shape[0] == 1 and math.prod(shape[2:]) > 2**28 for shape in packed)
    assert any(each.has_gaps and each.size < 2**20 for each in places)


def test_a_miniature_is_far_cheaper_and_has_the_same_filter_and_settings():
    for case in cases():
        miniature = miniature_of(case)
        assert (miniature.w[0] % 8, miniature.x[1] % 8) == (case.w[0] % 8, case.x[1] % 8)
        assert miniature.work <= max(case.work / 50, 2**31)
        assert largest(miniature)[1].span_bytes < GIB / 2
        for name in ("op", "dtype", "layout", "stride", "dilation", "beta"):
            assert getattr(miniature, name) == getattr(case, name)
        assert miniature.w[2:] == case.w[2:]


def test_a_giant_fits_in_its_room_or_there_is_none():
    for giant in giants(Room(3 * GIB), 60):
        assert 2 * GIB < sum(each.span_bytes for each in giant.placements.values()) < 2.75 * GIB
    assert giants(Room(2 * GIB), 3) == [None] * 3


def test_giants_keep_to_a_config():
    text = "giant_share = 1\n[random]\nop = 'dgrad'\ndtype = 'bf16'\nrank = 3\ngrouped = 0\nstrided = 0"
    for case in giants(Room(40 * GIB), 30, text):
        assert (case.op, case.dtype, case.rank, case.groups, case.stride) == (
            "dgrad",
            "bf16",
            3,
            1,
            (1, 1, 1),
        )


def test_only_a_config_that_asks_for_giants_has_them():
    assert (
        load_config(None).giant_share > 0 == parse_config("[random]\nmax_elements = 1e6", "test").giant_share
    )


def test_on_a_host_where_checking_takes_much_memory_every_giant_is_a_view():
    assert all(largest(giant)[1].has_gaps for giant in giants(Room(4 * GIB, 128), 60))

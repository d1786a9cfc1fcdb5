"""The library leaves Python's collector as it found it."""

import gc

import pytest

from recall_pipeline import InputError, make_rows
from recall_pipeline.garbage import THRESHOLD, collecting_less_often


@pytest.fixture
def usual_threshold():
    before = gc.get_threshold()
    gc.set_threshold(700, 10, 10)
    yield
    gc.set_threshold(*before)


def test_a_call_that_fails_puts_the_threshold_back(usual_threshold, tmp_path):
    with pytest.raises(InputError):
        make_rows(tmp_path / "absent.csv")
    assert gc.get_threshold() == (700, 10, 10)


def test_so_do_two_threads_whose_calls_overlap(usual_threshold):
    first, second = collecting_less_often(), collecting_less_often()
    first.__enter__()
    second.__enter__()
    assert gc.get_threshold()[0] == THRESHOLD
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold() == (700, 10, 10)

import csv
import io
import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lapdata.formats.spreadsheet import encode_csv


def read_back(content):
    return list(csv.reader(io.StringIO(content.decode(), newline="")))


def test_numbers_and_plain_text_stay_as_they_are():
    rows = [[-1.5, np.int64(-2), 'Gallenblase, "ö"', "a-b", None, float("nan")]]
    assert read_back(encode_csv(list("abcdef"), rows))[1] == [
        "-1.5", "-2", 'Gallenblase, "ö"', "a-b", "", "",
    ]  # fmt: skip


@given(st.text('=+-@ \t\r\n;,"a1'))
def test_no_text_starts_a_formula_whatever_the_separator(text):
    for (cell,) in read_back(encode_csv([text], [[text]])):
        assert cell.replace("'", "") == text
        for piece in re.split("[;\t\r\n]", cell):
            assert not piece.lstrip(' "').startswith(tuple("=+-@"))

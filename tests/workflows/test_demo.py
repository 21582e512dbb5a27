"""The tutorial's test runs the demo itself."""

import pytest

import lapdata
from lapdata.domain.errors import UsageError


def test_the_demo_never_takes_a_folder_that_is_in_use(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(UsageError, match="not empty"):
        lapdata.demo(tmp_path)

import pytest

from lapdata.domain.errors import InputError
from lapdata.formats.class_list import read_class_list
from tests.labelme_files import put


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("background\nliver\nvésicule".encode(), None),
        ("__ignore__\n_background_\nliver\nvésicule\n".encode(), None),
        ("# classes\r\n\r\nBlack Background \r\n\tliver\r\nvésicule\r\n".encode("utf-8-sig"), None),
        ("bg\rliver\rvésicule".encode("utf-16"), None),
        ("fond\nliver\nvésicule".encode("cp1252"), "cp1252"),
    ],
)
def test_lists_as_people_save_them(tmp_path, content, encoding):
    classes = read_class_list(put(tmp_path / "classes.txt", content), encoding)
    assert classes.names[1:] == ["liver", "vésicule"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"liver\ngrasper", '"liver", would become class 0'),
        (b"__ignore__\nliver\ngrasper", '"liver", would become class 0'),
        (b"background, liver", "one name a line"),
        (b"", "one name a line"),
        (b"background\nliver\nLiver", "already means"),
        (b"background\nv\xe9sicule", "--encoding"),
    ],
)
def test_lists_that_would_mislead(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_class_list(put(tmp_path / "classes.txt", content))

import pytest

from lapdata.domain.errors import InputError, UsageError
from lapdata.formats.readers import find_sources, recognise
from tests.labelme_files import encoded, noise, put, record, write_labelme


def test_sources_are_sorted_and_hidden_files_passed_over(tmp_path):
    wanted = [write_labelme(tmp_path / name) for name in ("a/1.JSON", "a/2.json", "b.json")]
    for name in ("._b.json", ".git/c.json", "notes.txt"):
        write_labelme(tmp_path / name)
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert find_sources(tmp_path, "labelme") == wanted
    assert find_sources(wanted[0], "labelme") == wanted[:1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_labelme_is_recognised_in_any_encoding(tmp_path, encoding):
    put(tmp_path / "0.json", b"{}")
    put(tmp_path / "masks" / "a.png", encoded(noise()))
    file = write_labelme(tmp_path / "a.json", [record("肝")], encoding=encoding)
    assert recognise(tmp_path) == recognise(file) == "labelme"


def test_what_is_not_recognised_is_described(tmp_path):
    put(tmp_path / "settings.json", b"{}")
    put(tmp_path / "images" / "a.jpg", b"")
    with pytest.raises(InputError, match=r"found 1 \.jpg, 1 \.json"):
        recognise(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        recognise(tmp_path / "gone")
    with pytest.raises(InputError, match="nothing in the labelme format"):
        find_sources(tmp_path / "images", "labelme")
    with pytest.raises(UsageError, match='did you mean "labelme"'):
        find_sources(tmp_path, "lableme")


def test_two_formats_need_a_choice(tmp_path):
    write_labelme(tmp_path / "images" / "a.json")
    put(tmp_path / "images" / "a.jpg", b"")
    put(tmp_path / "masks" / "a.png", b"")
    with pytest.raises(InputError, match="--format"):
        recognise(tmp_path)

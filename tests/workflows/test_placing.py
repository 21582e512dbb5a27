from pathlib import Path

import pytest

from lapdata.domain.errors import InputError
from lapdata.workflows.intake.placing import Placer

ROOT = Path("/study")


def placer(tmp_path, rows, *files):
    (tmp_path / "table.csv").write_text(f"file,patient\n{rows}")
    return Placer(tmp_path / "table.csv", None, None, [ROOT / file for file in files])


def patient(placer, *names):
    return placer.place(ROOT, *(ROOT / name for name in names)).patient


@pytest.mark.parametrize("suffix", [".json", ".jpg", ".PNG", ""])
def test_a_row_may_name_the_annotation_or_its_picture(tmp_path, suffix):
    found = placer(tmp_path, f"a/0{suffix},1\nb/0{suffix},2", "a/0.json", "b/0.json")
    assert [patient(found, f"{p}/0.jpg", f"{p}/0.json") for p in "ab"] == ["1", "2"]


def test_one_file_s_row_does_not_place_another_with_its_stem(tmp_path):
    found = placer(tmp_path, "1.mp4,x", "1.mp4", "1.avi")
    assert patient(found, "1.mp4") == "x"
    with pytest.raises(InputError, match="has no row"):
        patient(found, "1.avi")


def test_a_renamed_annotation_is_not_placed_by_its_picture_s_old_name(tmp_path):
    found = placer(tmp_path, "a.json,1\nb.json,2", "a.json", "b.json")
    assert patient(found, "a.jpg", "b.json") == "2"
    with pytest.raises(InputError, match=r"lines 2 and 3 .* different patients"):
        patient(placer(tmp_path, "a,1\nb,2", "a.json", "b.json"), "a.jpg", "b.json")


def test_a_pattern_sees_the_folder_of_a_picture_beside_the_annotations():
    found = Placer(None, r"(case\d+)/", None, [])
    assert found.place(ROOT / "annotations", ROOT / "case7/0.png").patient == "case7"

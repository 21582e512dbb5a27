import pytest

from lapdata.domain.errors import InputError
from lapdata.domain.patients import Placement, Side
from lapdata.formats.patient_table import read_patient_table

CLEAN = "file,patient,centre,split,start,end\na.mp4,007,Liège,val,90,3723.5\nb.mp4,08,Liège,,,\n"
EXPECTED = [
    Placement("007", "Liège", side=Side.VAL, segments=((90.0, 3723.5),)),
    Placement("08", "Liège"),
]


def read(tmp_path, content, encoding=None):
    file = tmp_path / "patients.csv"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return [row.placement for row in read_patient_table(file, encoding)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".5", ",5").replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Study patients, 2026\n,,,\n" + CLEAN.replace("\nb", "\n\n,,,,,\nb"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("file,patient,centre", "File Name,PATIENT_ID,Center").replace(
            "val", "Validation"
        ),
        CLEAN.replace("90,3723.5", "1:30,1:02:03.5"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("90,3723.5", "９０,3.7235E+03"),
        CLEAN.replace("007", "\u200b007\0").replace("08", "08\u00a0"),
    ],
)
def test_as_people_save_it(tmp_path, content):
    assert read(tmp_path, content) == EXPECTED


def test_a_code_page_is_named_not_guessed(tmp_path):
    assert read(tmp_path, CLEAN.encode("cp1252"), "cp1252") == EXPECTED
    with pytest.raises(InputError, match=r"patients\.csv.*--encoding"):
        read(tmp_path, CLEAN.encode("cp1252"))


def test_rows_of_one_video_are_its_segments(tmp_path):
    (placement,) = read(tmp_path, "file,patient,start,end\na.mp4,x,,5\nA.MP4,X,20,\n")
    assert placement.segments == ((0, 5), (20, None))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("name,case\na,1", 'columns "file" and "patient"'),
        ("file,patient\na.mp4,", "line 2: the patient is empty"),
        ("file,patient\na.mp4,Smith,J", "line 2: has more cells"),
        ("file,patient\na.mp4,1\na.mp4,2", "line 3: .* another patient"),
        ("file,patient\na.mp4,1.23E+11", "spreadsheet has rounded"),
        ("file,patient,split\na,1,train\nb,1,test", "line 3: .* one side"),
        ("file,patient,split\na,1,tset", '"tset" is not one of'),
        ("file,patient,start,end\na,1,9,3", "not after"),
        ("file,patient,start\na,1,-4", "not seconds"),
        ("file,patient,start\na,1,1:75", "not seconds"),
        ("file;patient;start\na;1;1,250", "thousands or decimals"),
    ],
)
def test_doubt_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)

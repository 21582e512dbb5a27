"""A study in which one patient's name is in every place where an input can hold it."""

import json

import av
import cv2
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from lapdata import Workspace
from tests import coco_files
from tests.labelme_files import encoded, in_base64, put, record, write_labelme
from tests.workspaces import TEAM, drawn_still, write_dataset

NAME = "Quixwald"
PATIENT, CENTRE = f"{NAME}, Zephyrine", f"St {NAME}"
SIZE = (96, 64)
SECONDS = 6
_LABEL = "hepatic vein"
_SHAPE = [[10, 10], [40, 10], [40, 30], [10, 30]]


def _jpeg(key):
    exif = Image.Exif()
    exif[0x010E], exif[0x9C9D] = f"{NAME} in EXIF", f"{NAME} as author".encode("utf-16-le")
    texts = {"comment": f"{NAME} in a comment", "xmp": f"<x>{NAME} in XMP</x>".encode()}
    return encoded(drawn_still(key)[0], "JPEG", exif=exif, **texts) + f"{NAME} after it".encode()


def _png(key):
    texts = PngInfo()
    texts.add_text("Title", f"{NAME} in tEXt")
    texts.add_text("Author", f"{NAME} in zTXt", zip=True)
    texts.add_itxt("Comment", f"{NAME} in iTXt", zip=True)
    return encoded(drawn_still(key)[0], pnginfo=texts)


def write_tagged_video(path, key="video"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        container.metadata.update(title=f"{NAME} as title", comment=f"{NAME} as comment")
        stream = container.add_stream("libx264", 1, {"crf": "15"})
        stream.codec_context.width, stream.codec_context.height = SIZE
        stream.metadata["handler_name"] = f"{NAME} as handler"
        for second in range(SECONDS):
            picture = av.VideoFrame.from_ndarray(drawn_still(f"{key}{second}")[0], "rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def write_inputs(folder, side):
    """Returns the patient's folder, which has a sub-folder for each kind of input."""
    own = folder / f"{NAME} folder"
    size = {"width": SIZE[0], "height": SIZE[1]}
    write_tagged_video(own / "footage" / f"{NAME} video.mp4")
    put(own / "footage" / f"{NAME} still.jpg", _jpeg("still"))
    put(own / "footage" / f"{NAME} other still.png", _png("other still"))
    write_labelme(
        own / "labelme" / f"{NAME} labelme.json",
        [record(_LABEL, _SHAPE, description=f"{NAME} in a description")],
        imagePath=f"D:\\{NAME}\\{NAME} labelme.jpg",
        imageData=in_base64(_jpeg("labelme")),
        imageWidth=SIZE[0],
        imageHeight=SIZE[1],
        flags={f"{NAME} as a flag": True},
        patient=NAME,
    )
    put(own / "coco" / f"{NAME} coco.png", _png("coco"))
    coco_files.write_coco(
        own / "coco" / f"{NAME}.json",
        [coco_files.annotation([sum(_SHAPE, [])], note=NAME)],  # noqa: RUF017
        [coco_files.image(f"{NAME} coco.png", coco_url=f"scans/{NAME}", **size)],
        categories=[{"id": 0, "name": _LABEL, "supercategory": NAME}],
        info={"description": NAME},
    )
    put(own / "label-studio" / f"{NAME} task.jpg", _jpeg("task"))
    region = {
        "id": NAME,
        "type": "polygonlabels",
        "original_width": SIZE[0],
        "original_height": SIZE[1],
        "meta": {"text": [NAME]},
        "value": {"points": _SHAPE, "polygonlabels": [_LABEL]},
    }
    task = {
        "data": {"image": f"{NAME} task.jpg", "who": NAME},
        "annotations": [{"result": [region]}],
    }
    put(own / "label-studio" / f"{NAME}.json", json.dumps([task]).encode())
    put(own / "masks" / "images" / f"{NAME} masked.png", _png("masked"))
    mask = cv2.imencode(".png", drawn_still("masked")[1])[1].tobytes()
    put(own / "masks" / "masks" / f"{NAME} masked.png", mask)

    stills = ("still.jpg", "other still.png", "labelme.jpg", "coco.png", "task.jpg", "masked.png")
    rows = [f"{NAME} video.mp4,{{}},,"]
    rows += [f"{NAME} {name},{{}},{NAME} sequence,{time}" for time, name in enumerate(stills)]
    whose = f'"{PATIENT}",{CENTRE},{side}'
    lines = ["file,patient,centre,split,video,time", *(row.format(whose) for row in rows)]
    put(own / f"{NAME}.csv", "\n".join(lines).encode())
    return own


def take_in(workspace, own):
    """Ingest and import all of `write_inputs`. Returns the result of each."""
    table = own / f"{NAME}.csv"
    results = [workspace.ingest(own / "footage", patients=table, exact=True)]
    for kind in ("labelme", "coco", "label-studio", "masks"):
        results.append(
            workspace.import_annotations(own / kind, format=kind, patients=table, approved=True)
        )
    return results


def planted_workspace(folder, workspace=None, side="train"):
    """`folder/workspace`, with a team, four other patients, and the inputs under `folder/in`."""
    workspace = workspace or Workspace.init(folder / "workspace")
    sides = {"a": "train", "b": "train", "c": "val", "d": "test"}
    data = write_dataset(folder / "in" / "others", sides, 3)
    workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    results = take_in(workspace, write_inputs(folder / "in", side))
    assert [problem for result in results for problem in result.problems] == []
    if not workspace.team():
        for name, tier in TEAM.items():
            workspace.add_person(name, tier)
    return workspace


def frames_of(workspace, name=PATIENT):
    (pseudonym,) = [one.pseudonym for one in workspace.patients() if one.name == name]
    return [frame for frame in workspace.frames() if frame.patient == pseudonym]


def traces_of(workspace, name=PATIENT):
    """Every word by which the workspace knows the patient: name, pseudonym, ids and checksums."""
    theirs = """
        SELECT f.id, substr(f.sha256, 1, 32), substr(f.original_sha256, 1, 32), f.sequence,
            p.pseudonym, a.id
        FROM patients p JOIN frames f ON f.patient_id = p.id
        LEFT JOIN assignments a ON a.frame_id = f.id WHERE p.name = ?
    """
    with workspace.reading() as connection:
        words = {
            word for row in connection.exec_driver_sql(theirs, (name,)) for word in row if word
        }
    assert words
    return words | ({NAME} if name == PATIENT else set())

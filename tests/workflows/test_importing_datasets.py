"""Other people's data sets, and lapdata's own exports, through `import`."""

import numpy as np
import pytest
from PIL import Image

from lapdata import Workspace, convert
from lapdata.domain.presets import PUBLISHED_SPLITS, preset_classes
from lapdata.workflows.learning.examples import approved_frames, examples_of
from tests.coco_files import annotation, image, write_coco
from tests.labelme_files import encoded, put
from tests.models.drawn import add_tiny_recipe
from tests.workspaces import drawn_still

DSAD = preset_classes("dsad")
LIVER, STOMACH, COLON = map(DSAD.resolve, ("liver", "stomach", "colon"))
GREY_OF_CLASS = np.array([50, 11, 21, 13, 12, 31, 23, 24, 25, 32, 22, 33, 5], np.uint8)


def stored(workspace):
    """Each frame's patient, mask, and the classes looked for, as training and scores get them."""
    with workspace.reading() as connection:
        rows = connection.execute(approved_frames()).all()
    names = {patient.pseudonym: patient.name for patient in workspace.patients()}
    examples = examples_of(workspace, rows)
    return [(names[e.patient], np.array(Image.open(e.mask)), e.looked_for) for e in examples]


def exported_masks(workspace, **options):
    folder = workspace.export(split="none", **options).folder
    return {file.stem: np.array(Image.open(file)) for file in (folder / "masks").iterdir()}


def write_dsad(folder, scene, level=6, **organs):
    """The picture of a scene, with its disc (1), its box (2) or nothing (3) as each organ."""
    picture, mask = drawn_still(scene)
    number = f"{len(list(folder.glob('image*'))):02}"
    put(folder / f"image{number}.png", encoded(picture, compress_level=level))
    for organ, value in organs.items():
        name = f"mask{number}_{organ}" if folder.parent.name == "multilabel" else f"mask{number}"
        put(folder / f"{name}.png", encoded((mask == value).astype(np.uint8) * 255))
    return mask


def sides_of(dsad, sides):
    """A patients CSV that puts surgery 1, 2, ... on these sides."""
    rows = ["file,patient,split"]
    for file in dsad.rglob("image*"):
        surgery = int(file.parent.name)
        rows.append(f"{file.relative_to(dsad)},{surgery},{sides.split()[surgery - 1]}")
    return put(dsad.with_suffix(".csv"), "\n".join(rows).encode())


@pytest.fixture
def workspace(tmp_path):
    return Workspace.init(tmp_path / "workspace", preset="dsad")


@pytest.fixture
def dsad(tmp_path):
    """Surgery 1 has one picture in four folders, and the others a liver each."""
    root = tmp_path / "DSAD"
    write_dsad(root / "liver/01", "shared", liver=1)
    write_dsad(root / "stomach/01", "shared", stomach=1, level=1)
    write_dsad(root / "multilabel/01", "shared", stomach=2, colon=3)
    write_dsad(root / "spleen/1", "shared", spleen=3)
    for surgery in ("02", "03", "04"):
        write_dsad(root / "liver" / surgery, surgery, liver=1)
    put(root / "liver/01/weak_labels.csv", b"")
    put(root / "liver/01/anno_1/mask00.png", b"")
    return root


def test_dsad_joins_the_labels_of_one_picture(workspace, dsad):
    first, again = (workspace.import_annotations(dsad, approved=True) for _ in range(2))
    assert (first.taken, first.frames_added, first.problems) == (4, 4, [])
    assert (again.taken, again.known, again.notes) == (0, 4, [])
    (patient, mask, looked_for), *others = stored(workspace)
    assert (patient, looked_for) == ("surgery01", {LIVER, STOMACH, COLON, DSAD.resolve("spleen")})
    assert np.array_equal(mask, np.array([0, LIVER, STOMACH])[drawn_still("shared")[1]])
    assert [(name, known) for name, _, known in others] == [
        (f"surgery0{number}", {LIVER}) for number in (2, 3, 4)
    ]


def test_folders_imported_one_by_one_join_too(workspace, dsad):
    taken = [
        workspace.import_annotations(dsad / folder, approved=True).taken
        for folder in ("liver", "multilabel") * 2
    ]
    assert taken == [4, 1, 0, 0]
    _, mask, looked_for = stored(workspace)[0]
    assert (set(mask.flat), looked_for) == ({0, LIVER, STOMACH}, {LIVER, STOMACH, COLON})


def test_approving_one_organ_approves_no_other(workspace, dsad):
    workspace.import_annotations(dsad / "liver")
    (problem,) = workspace.import_annotations(dsad / "multilabel", approved=True).problems
    assert "wait for review" in problem.cause
    assert {frame.state for frame in workspace.frames()} == {"in_review"}


def test_an_unlabelled_organ_is_exported_as_ignore(workspace, dsad):
    workspace.import_annotations(dsad, approved=True)
    values = sorted(sorted(set(mask.flat)) for mask in exported_masks(workspace).values())
    assert values == [[0, LIVER, STOMACH], *[[LIVER, 255]] * 3]
    # No frame speaks of both of these, and what is drawn of one stays.
    merged = exported_masks(workspace, merge=["liver,ureter"]).values()
    assert sorted(sorted(set(mask.flat)) for mask in merged) == [
        [LIVER, STOMACH, 255],
        *[[LIVER, 255]] * 3,
    ]


@pytest.mark.slow
def test_an_unlabelled_organ_is_neither_trained_on_nor_scored_as_background(tmp_path):
    """Every picture shows both organs. Three in four say nothing of the stomach."""
    dsad = tmp_path / "DSAD"
    for surgery in "123":
        for number in range(3):
            write_dsad(dsad / "liver" / surgery, f"{surgery}/{number}", liver=1)
        write_dsad(dsad / "stomach" / surgery, surgery, stomach=2)
    classes = put(tmp_path / "classes.txt", b"background\nliver\nstomach")
    workspace = Workspace.init(tmp_path / "workspace", classes=classes)
    workspace.import_annotations(dsad, patients=sides_of(dsad, "train train val"), approved=True)
    add_tiny_recipe(workspace, "epochs = 25\nrate = 0.02").train("tiny", device="cpu")
    liver, stomach = workspace.evaluate(device="cpu").summary.classes
    assert [(one.frames, one.unknown) for one in (liver, stomach)] == [(3, 1), (1, 3)]
    assert min(one.pooled["dice"].value for one in (liver, stomach)) > 0.7


def test_organs_that_share_a_class_are_known_only_together(tmp_path, dsad):
    workspace = Workspace.init(tmp_path / "other", preset="cholecseg8k")
    mapping = dict.fromkeys(("stomach", "colon", "small intestine"), "gastrointestinal tract")
    assert not workspace.import_annotations(
        dsad / "stomach", mapping=mapping, approved=True
    ).problems
    (mask,) = exported_masks(workspace).values()
    assert set(mask.flat) == {3, 255}


@pytest.mark.parametrize("white", [255, 7])
def test_masks_of_one_class_join_and_a_wrong_map_can_be_corrected(workspace, tmp_path, white):
    picture, mask = drawn_still("scene")

    def take(value, organ, **options):
        put(tmp_path / "data/images/a.png", encoded(picture))
        put(tmp_path / "data/masks/a.png", encoded((mask == value).astype(np.uint8) * white))
        mapping = {white: organ} | ({} if white == 255 else {"*": "background"})
        return workspace.import_annotations(
            tmp_path / "data", mapping=mapping, patient_pattern="a", approved=True, **options
        )

    assert take(1, "colon").taken
    (problem,) = take(1, "liver").problems
    assert '"liver" is another class' in problem.cause
    assert take(1, "liver", revert=True).taken
    assert take(2, "stomach").taken
    ((_, joined, looked_for),) = stored(workspace)
    assert np.array_equal(joined, np.array([0, LIVER, STOMACH])[mask])
    assert looked_for == {LIVER, STOMACH}


def test_the_defects_of_a_dsad_folder_are_named(workspace, dsad):
    (dsad / "liver/02/mask00.png").unlink()
    (dsad / "liver/03/image00.png").unlink()
    causes = [problem.cause for problem in workspace.import_annotations(dsad).problems]
    assert len(causes) == 2 and "has no mask" in causes[0] and "its image" in causes[1]


def write_cholecseg8k(root, video, number, alpha=False):
    folder = root / f"video{video:02}" / f"video{video:02}_00080"
    mask = np.resize(np.arange(13, dtype=np.uint8), (64, 96))
    grey = GREY_OF_CLASS[mask]
    grey[0], grey[1], mask[:2] = 0, 255, 255
    put(folder / f"frame_{number}_endo.png", encoded(drawn_still(f"{video}/{number}")[0]))
    put(folder / f"frame_{number}_endo_mask.png", encoded(grey * 0))
    channels = [grey] * 3 + [np.full_like(grey, 255)] * alpha
    put(folder / f"frame_{number}_endo_watershed_mask.png", encoded(np.dstack(channels)))
    return mask


def test_cholecseg8k_gives_patients_times_and_watershed_pixels(tmp_path):
    for video, number in ((1, 100), (1, 99), (12, 100)):
        mask = write_cholecseg8k(tmp_path / "data", video, number, alpha=video == 12)
    workspace = Workspace.init(tmp_path / "workspace", preset="cholecseg8k")
    result = workspace.import_annotations(tmp_path / "data", approved=True)
    assert [(p.name, p.frames) for p in result.patients] == [("video01", 2), ("video12", 1)]
    assert [frame.time_s for frame in workspace.frames()] == [3.96, 4, 4]
    assert [np.array_equal(one, mask) for one in exported_masks(workspace).values()] == [True] * 3


def test_cholecseg8k_goes_onto_other_classes_through_a_map(tmp_path, cli):
    mask = write_cholecseg8k(tmp_path / "data", 1, 100)
    cli("init")
    assert 'unknown label "liver ligament"' in cli("import", "data", status=1).err
    cli("import", "data", "--approved", "--map", "*=background")
    ((_, kept, looked_for),) = stored(Workspace.open())
    assert np.array_equal(kept, np.select([mask == 11, mask == 255], [2, 255]))
    assert looked_for == {2}


def test_the_real_cholecseg8k_frame_fits_its_colour_mask(real_data, tmp_path):
    names = preset_classes("cholecseg8k").names
    (file,) = convert(real_data / "cholecseg8k", tmp_path, names).masks
    mask = np.array(Image.open(file))
    (coloured,) = (real_data / "cholecseg8k").rglob("*_color_mask.png")
    colours = np.array(Image.open(coloured))
    published = {"liver": (255, 114, 114), "fat": (186, 183, 75), "gallbladder": (255, 160, 165)}
    for name, colour in published.items():
        assert np.array_equal(mask == names.index(name), (colours == colour).all(2))


def test_published_splits_put_nobody_on_two_sides():
    sides = {name: sum(split.values(), ()) for name, split in PUBLISHED_SPLITS.items()}
    assert [len(set(numbers)) for numbers in sides.values()] == [17, 17, 32, 201]
    assert all(len(set(numbers)) == len(numbers) for numbers in sides.values())


def test_rows_and_pictures_of_a_coco_file_that_do_not_match_are_named(workspace, tmp_path):
    names = ["one/0.png", "two/0.png", "1.png", "2.png"]
    for name in names:
        put(tmp_path / "data" / name, encoded(drawn_still(name, (64, 48))[0]))
    images = [image(name, id=number) for number, name in enumerate(names)]
    write_coco(tmp_path / "data/coco.json", [annotation(image_id=2)], images)
    write_coco(tmp_path / "data/second.json", [], images[2:3])
    table = put(tmp_path / "table.csv", b"file,patient\n0.png,a\n1.png,007\n3.png,c")
    result = workspace.import_annotations(tmp_path / "data", patients=table)
    assert [patient.name for patient in result.patients] == ["007"]
    expected = ["does not tell it from"] * 2 + ["has no row", "already annotated"]
    assert all(one in p.cause for one, p in zip(expected, result.problems, strict=True))
    assert len(result.notes) == 1 and '"3.png" matches no file' in result.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "formats", [["masks", "coco"], ["coco"], ["labelme"], ["nnunet"]], ids="+".join
)
def test_an_export_comes_back_with_the_same_pixels(tmp_path, workspace, dsad, formats):
    workspace.import_annotations(
        dsad, patients=sides_of(dsad, "train train val test"), approved=True
    )
    folder = workspace.export(format=formats).folder
    home = workspace.import_annotations(folder, approved=True)
    assert (home.taken, home.known, home.problems) == (0, 4, [])

    # Elsewhere the classes have other ids, and nothing but the export says who is who.
    names = ["background", *DSAD.names[:0:-1]]
    classes = put(tmp_path / "classes.txt", "\n".join(names).encode())
    other = Workspace.init(tmp_path / "other", classes=classes)
    away = other.import_annotations(folder, approved=True)
    assert {p.name: p.split for p in away.patients} == {
        p.pseudonym: p.split for p in workspace.patients()
    }
    back = np.arange(256)
    back[: len(names)] = list(map(DSAD.resolve, names))
    ours, theirs = exported_masks(workspace), exported_masks(other)
    assert sorted(mask.tolist() for mask in ours.values()) == sorted(
        back[mask].tolist() for mask in theirs.values()
    )
    assert sorted(len(known) for _, _, known in stored(other)) == [1, 1, 1, 4]

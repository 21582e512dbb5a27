import base64
import re
import shutil
from dataclasses import astuple
from datetime import UTC, datetime

import pytest
from PIL import Image
from sqlalchemy import select, update

from lapdata import Workspace
from lapdata.domain.errors import UsageError
from lapdata.domain.review import Channel
from lapdata.formats.images import read_picture
from lapdata.store.tables import frames, patients, proposals
from lapdata.workflows.publishing.report_frames import Count
from lapdata.workflows.review.desk import Origin, open_desk
from lapdata.workflows.review.proposals import Proposal, attach
from lapdata.workflows.review.queues import open_tasks
from lapdata.workflows.scoring.evaluation_record import record_files
from tests.browser import browser, new_page  # noqa: F401
from tests.reported import CLASS, PRIVATE, PROCEDURE, TAG, shifted_masks, study
from tests.searching import words_in
from tests.workspaces import answer, drawn_still, square, team_workspace, write_dataset

PICTURE = 160 * 96


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    workspace, ids = study(tmp_path_factory.mktemp("report"))
    scored = {}
    for side in ("val", "test"):
        folder, scored[side] = shifted_masks(workspace, side)
        workspace.evaluate(predictions=folder, split=side)
    workspace.assign(to="Newcomer", calibration=True, count=2)
    for task in open_tasks(workspace):
        if task.frame != ids[5]:
            answer(workspace, task, square())
    workspace.check(model=False)
    return workspace, ids, scored


@pytest.fixture(scope="module")
def written(original):
    return original[0].report()


@pytest.fixture
def workspace(original, tmp_path):
    return Workspace.open(shutil.copytree(original[0].root, tmp_path / "workspace"))


def pictures(page):
    found = re.findall(r"data:image/jpeg;base64,([^\"]+)", page.read_text())
    return [read_picture(base64.b64decode(text)) for text in found]


def test_patients_and_frames_by_side_centre_and_procedure(written):
    cohort = written.facts.cohort
    assert cohort.everybody.total == Count(5, 24, 12)
    assert cohort.everybody.sides == {
        "train": Count(2, 15, 6),
        "val": Count(1, 3, 3),
        "test": Count(1, 3, 3),
        "excluded": Count(1, 3, 0),
    }
    assert [(g.name, g.total) for g in cohort.centres] == [
        ("centre-1", Count(4, 21, 9)),
        ("centre-2", Count(1, 3, 3)),
    ]
    assert [(g.name, g.total.patients) for g in cohort.procedures] == [(PROCEDURE, 4), ("", 1)]
    footage = written.facts.footage
    assert (footage.videos.total, footage.segments.total, footage.trimmed) == (12, 9.5, 1)
    assert footage.rates == {"1": 1}


def test_the_flow_adds_up_to_what_an_export_holds(written, workspace):
    flow = written.facts.flow
    assert flow.sources == {"import": 12, "video": 12}
    assert flow.fates == {
        **{"excluded": 3, "held": 1, "outside_segments": 2, "not_annotated": 2, "annotating": 1},
        **{"in_review": 1, "in_audit": 1, "unusable": 1, "approved": 12},
    }
    assert flow.basis == {"imported": 10, "intermediate+auditor": 2}
    assert flow.chosen == {"import": {"train": 3, "val": 3, "test": 3}, "sampling": {"train": 3}}
    exported = workspace.export()
    assert len(list(exported.folder.glob("*/masks/*.png"))) == 12
    assert exported.centre_names.items() <= written.key.items()


def test_unknown_classes_and_ignored_pixels_are_in_no_share(written):
    labels = written.facts.labels
    disc, box, marked = labels.classes
    masks = [drawn_still(f"Plantedname{p}_{n}.png", (160, 96))[1] for p in "abc" for n in range(3)]
    assert (disc.frames, disc.looked_for, disc.patients) == (10, 12, 4)
    assert disc.pixels == sum((mask == 1).sum() for mask in masks) + 21 * 21
    assert (box.frames, box.looked_for, box.unknown) == (9, 11, 1)
    assert (marked.name, marked.sides, marked.pixels) == (CLASS, {"train": 2}, 200)
    assert marked.pixel_share == pytest.approx(200 / (11 * PICTURE - 1600))
    assert marked.mean_area == pytest.approx((100 / PICTURE + 100 / (PICTURE - 1600)) / 2)
    assert (labels.ignoring, labels.ignored_share) == (1, pytest.approx(1600 / 12 / PICTURE))
    assert labels.tags == {TAG: 2}


def test_who_did_what(written, workspace):
    assert [astuple(work) for work in written.facts.work] == [
        ("annotator", "annotator 1", 6, 6, 0, 1, 0, 3.5, 2100),
        ("annotator", "annotator 2", 0, 0, 0, 0, 2, None, None),
        ("intermediate", "intermediate 1", 5, 1, 4, 1, 0, None, None),
        ("auditor", "auditor 1", 3, 0, 3, 0, 0, None, None),
    ]
    (calibrated,) = written.facts.agreement.calibration
    assert (calibrated.people, written.key["annotator 2"]) == (("annotator 2",), "Newcomer")
    assert (
        calibrated.agreement.mean.dice == workspace.agreement().calibration[0].agreement.mean.dice
    )
    assert "&lt;i&gt;Drawer" in workspace.report(names=True).page.read_text()


def test_frames_from_a_model_and_from_proposals(workspace, original):
    frame = original[1][8]
    attach(workspace, [Proposal(frame, square().shapes)])
    with open_desk(workspace) as desk:
        shown = desk.connection.scalar(select(proposals.c.id))
        desk.import_approved(frame, square(), Origin(Channel.IMPORT, None, {1}, proposal=shown))
        desk.connection.execute(update(frames).where(frames.c.id == frame), {"chosen_by": "model"})
    facts = workspace.report().facts
    assert facts.flow.chosen["model"] == facts.flow.from_proposal == {"train": 1}
    assert [astuple(use) for use in facts.proposals] == [("propagation", 1, 1, 0)]


def test_findings_are_counted_once_they_are_checked(workspace, original):
    with open_desk(workspace) as desk:
        desk.import_approved(original[1][8], square(side=1), Origin(Channel.IMPORT, None, {1}))
    assert "newer than the last check" in workspace.report().page.read_text()
    workspace.check(model=False)
    result = workspace.report()
    found = result.facts.findings
    assert (found.suspect, found.by_rule) == (1, {"speck": 1, "class_jump": 1})
    assert "<th>a speck</th><td>1<" in result.page.read_text()


def test_nothing_identifying_is_in_the_page_or_the_json(workspace, cli):
    private = (*PRIVATE, str(workspace.root), datetime.now(UTC).date().isoformat(), ".mp4")
    printed = cli("report", "--json", "-w", workspace.root)
    assert printed.json["flow"]["frames"] == 24
    kept = [
        file.read_bytes() for file in (workspace.root / "report.html", *record_files(workspace))
    ]
    assert not words_in(kept[0] + printed.out.encode(), private)
    assert not words_in(b"".join(kept), PRIVATE)
    assert re.search("centre-2 +Southside", cli("report", "-w", workspace.root).out)


def test_the_latest_evaluation_and_its_examples(written, original):
    val, test = written.facts.evaluation.sides
    assert (val.split, val.tuning, test.split, test.tuning) == ("val", True, "test", False)
    assert [example.frame for example in test.examples] == original[2]["test"]
    best, typical, worst = (example.dice for example in test.examples)
    assert 1 == best > typical > worst
    assert (test.changed, test.added, test.summary.frames) == (0, 0, 3)
    assert len(pictures(written.page)) == 18
    assert "On val (tuning scores)" in written.page.read_text()


def test_changes_since_the_scoring_are_said_and_hidden_frames_never_show(workspace, original):
    best, typical, worst = original[2]["test"]
    workspace.hold([best])
    workspace.reopen([typical])
    workspace.blackout(centre="Northside", add=["0,0,50,50"])
    result = workspace.report()
    val, test = result.facts.evaluation.sides
    assert (test.changed, [example.frame for example in test.examples]) == (2, [worst])
    assert (val.changed, val.examples, val.withheld) == (0, [], 3)
    assert len(pictures(result.page)) == 3 and "Out of date" in result.page.read_text()

    workspace.evaluate(predictions=original[0].root.parent / "theirs-val")
    for picture in pictures(workspace.report().page)[:9:3]:
        assert picture[:150, :260].max() < 10 < picture[200:].mean()


def test_a_new_split_makes_the_scores_stale(workspace):
    with workspace.writing() as connection:
        connection.execute(update(patients).where(patients.c.side == "val"), {"side": "test"})
    val, test = workspace.report().facts.evaluation.sides
    assert (val.changed, val.added, test.changed, test.added) == (3, 0, 0, 3)


def test_a_withdrawn_patient_leaves_no_score_and_no_picture(workspace):
    workspace.withdraw("Plantednamec", erase=True)
    result = workspace.report()
    assert [side.split for side in result.facts.evaluation.sides] == ["val"]
    assert (result.facts.withdrawals, result.facts.flow.frames) == (1, 21)


def test_a_damaged_record_and_a_missing_picture_stop_nothing(workspace, original):
    record_files(workspace)[0].write_text("")
    lost = next(f for f in workspace.frames() if f.id == original[2]["val"][0])
    (workspace.root / lost.image).unlink()
    (val,) = workspace.report().facts.evaluation.sides
    assert (val.split, val.withheld) == ("val", 1)


def test_a_copy_across_sides_is_reported_and_nobody_is_moved(tmp_path):
    workspace = team_workspace(tmp_path, patients="a")
    data = write_dataset(tmp_path / "more", {"b": "train", "c": "test"}, frames=1)
    Image.open(data / "images/b_0.png").save(data / "images/c_0.png", "JPEG", quality=95)
    assert not workspace.ingest(data / "images", patients=data / "patients.csv").problems
    lost = workspace.root / next(f.image for f in workspace.frames() if f.source == "c_0.png")
    lost.rename(tmp_path / "aside")
    unfinished = workspace.report().page.read_text()
    assert "check is incomplete" in unfinished and "No two patients" not in unfinished
    (tmp_path / "aside").rename(lost)
    result = workspace.report()
    (group,) = result.facts.leak_check.linked
    assert (sorted(group.sides.values()), group.leak) == (["test", "train"], True)
    assert "covered every frame (4)" in result.page.read_text()
    assert "There is a leak" in result.page.read_text()
    with workspace.reading() as connection:
        placed = connection.execute(select(*patients.c["side", "side_fixed"])).all()
    assert placed == [(None, False), ("train", False), ("test", False)]


def test_an_empty_workspace_and_one_too_small_to_split(tmp_path, cli):
    empty = Workspace.init(tmp_path / "empty").report().page.read_text()
    for command in ("ingest", "team add", "qc check", "evaluate", "review assign --calibration"):
        assert f"lapdata {command}" in empty
    small = team_workspace(tmp_path, patients="a")
    facts = cli("report", "--json", "--out", "to/a.html", "-w", small.root).json
    assert facts["cohort"]["everybody"]["sides"] == {
        "none": {"patients": 1, "frames": 2, "approved": 0}
    }
    assert "not fixed yet" in (tmp_path / "to/a.html").read_text()
    assert small.report(tmp_path).page == tmp_path / "report.html"
    with pytest.raises(UsageError, match=r"ends in \.html"):
        small.report(small.root / "lapdata.db")


@pytest.mark.slow
def test_a_run_is_reported_once_it_is_evaluated(workspace):
    (workspace.root / "models").mkdir()
    (workspace.root / "models/<u>tiny.toml").write_text(
        'training = { width = 96, batch = 4 }\n[network]\narchitecture = "amay-net"\n'
        'backbone = "test_resnet"\nchannels = 16\npretrained = false'
    )
    workspace.train("<u>tiny", epochs=1, name="first", merge=["disc,box"], device="cpu")
    assert workspace.report().facts.never_evaluated == ["first"]
    result = workspace.evaluate(split="test", device="cpu")
    workspace.rename_class("disc", "ball")
    written = workspace.report()
    (test,) = written.facts.evaluation.sides
    assert (written.facts.evaluation.run, written.facts.never_evaluated) == ("first", [])
    assert test.summary.mean.pooled["dice"] == result.summary.mean.pooled["dice"]
    assert (test.summary.classes[0].name, len(test.examples)) == ("ball+box", 3)
    assert "recipe &lt;u&gt;tiny" in written.page.read_text()


@pytest.mark.slow
def test_in_a_browser_text_stays_text_and_nothing_is_fetched(workspace, browser):  # noqa: F811
    link, page, events = workspace.report(names=True).page.as_uri(), new_page(browser), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.goto(link)
    assert events == [link]
    for text in (CLASS, TAG, PROCEDURE, "<i>Drawer</i>"):
        assert text in page.inner_text("body")
    assert not page.locator("script, i, [onerror], [onload]").count()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [560] * 18
    assert page.locator("#fates .total td:nth-child(2)").all_inner_texts() == [
        "24",
        "18",
        "16",
        "12",
    ]
    page.set_viewport_size({"width": 673, "height": 900})  # A4 within its margins.
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 673

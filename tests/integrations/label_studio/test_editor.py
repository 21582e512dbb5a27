"""What the codec sends, through the real editor and back."""

import cv2
import numpy as np
import pytest
from PIL import Image

from lapdata.domain.classes import IGNORE_NAME, ClassSet
from lapdata.domain.shapes import Shape
from lapdata.formats.label_studio_editing import from_regions, to_regions
from lapdata.geometry.bitmaps import mask_shape
from lapdata.integrations.label_studio.accounts import ensure_accounts
from tests.browser import logged_in_page, wait_for_editor

CLASSES = ClassSet.from_names(["background", "liver", "instrument"])
SIZE = (854, 480)
LABELS = "".join(f'<Label value="{name}"/>' for name in [*CLASSES.names, IGNORE_NAME])
CONFIG = f"""<View><Image name="image" value="$image"/>
<PolygonLabels name="poly" toName="image">{LABELS}</PolygonLabels>
<BrushLabels name="brush" toName="image">{LABELS}</BrushLabels></View>"""


def disc(x, y, radius, thickness=-1):
    return cv2.circle(np.zeros(SIZE[::-1], np.uint8), (x, y), radius, 1, thickness) > 0


@pytest.mark.slow
def test_shapes_that_nobody_touches_come_back_equal(label_studio, browser, tmp_path):
    sent = (
        mask_shape(1, disc(150, 150, 120) | disc(800, 400, 100)),
        mask_shape(255, disc(430, 240, 90, thickness=31)),
        Shape(2, "polygon", ((600.25, -0.5), (854.5, 10), (700, 200.125))),
        Shape(0, "rectangle", ((100, 100), (160, 130))),
        Shape(2, "line", ((20, 460), (300, 380))),
    )
    connection, folder = label_studio.connection, label_studio.media / "editor"
    folder.mkdir()
    Image.new("RGB", SIZE, "salmon").save(folder / "a.png")
    project = connection.sdk.projects.create(title="editor", label_config=CONFIG).id
    connection.sdk.import_storage.local.create(project=project, path=str(folder))
    prediction = {"model_version": "lapdata", "result": to_regions(sent, CLASSES, *SIZE, "k")}
    task = {"data": {"image": "/data/local-files/?d=editor/a.png"}, "predictions": [prediction]}
    connection.sdk.projects.import_tasks(project, request=[task])
    account = ensure_accounts(connection, tmp_path / "logins", ["editor1"])["editor1"]

    page = logged_in_page(browser, f"{connection.url}/projects/{project}/data?labeling=1", account)
    wait_for_editor(page)
    with page.expect_response(lambda response: "/annotations" in response.url) as submitted:
        page.keyboard.press("Enter")
    result = submitted.value.json()["result"]
    assert {region["from_name"] for region in result} == {"poly", "brush"}
    assert from_regions(result, sent, CLASSES, *SIZE, "k") == sent
    page.context.close()

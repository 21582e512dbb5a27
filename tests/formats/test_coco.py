import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from lapdata.formats.coco import CocoImage, coco_regions, encode_coco
from tests.labelme_files import CLASSES, put

sizes = st.tuples(st.integers(1, 9), st.integers(1, 9))


@given(arrays(np.uint8, sizes, elements=st.sampled_from([0, 1, 4, 255])))
def test_regions_equal_those_of_pycocotools(mask):
    regions = coco_regions(mask)
    assert [region.class_id for region in regions] == sorted(set(mask.flat) - {0})
    for region in regions:
        inside = mask == region.class_id
        rows, columns = np.nonzero(inside)
        assert region.counts == coco_mask.encode(np.asfortranarray(inside))["counts"].decode()
        assert region.area == inside.sum()
        assert region.bbox == (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pycocotools_reads_the_masks_back(tmp_path):
    speckled = np.random.default_rng(0).choice(np.array([0, 1, 4, 255], np.uint8), (30, 40))
    masks = [speckled, np.zeros_like(speckled), speckled[::-1]]
    images = [CocoImage("a.jpg", 40, 30, coco_regions(mask), {"patient": "p"}) for mask in masks]
    coco = COCO(put(tmp_path / "coco.json", b"".join(encode_coco(list(CLASSES), images))))
    assert {i: item["name"] for i, item in coco.cats.items()} == dict(
        enumerate(CLASSES.names[1:], 1)
    )
    assert len(coco.anns) == 4
    for image, mask in zip(coco.imgs.values(), masks, strict=True):
        painted = 255 * coco_mask.decode(image["ignore"]) if "ignore" in image else mask * 0
        for annotation in coco.imgToAnns[image["id"]]:
            painted += annotation["category_id"] * coco.annToMask(annotation)
        assert np.array_equal(painted, mask)
        assert image["patient"] == "p"

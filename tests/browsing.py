"""A workspace whose run makes known mistakes, and a look into an open App's database."""

import math
from contextlib import contextmanager
from unittest.mock import patch

import cv2
import httpx
import numpy as np
import psutil
import pymongo
from bson import json_util

from lapdata import Workspace
from lapdata.models.predictor import Predictor
from lapdata.workflows.scoring import browse
from tests.models.drawn import add_tiny_recipe
from tests.waiting import PATIENCE_S
from tests.workspaces import TEAM, write_dataset

SIZE = (192, 128)
_DRAWN_COLOURS = np.array([(150, 60, 60), (220, 210, 120), (60, 70, 180)])


def workspace_with_run(folder):
    """Patients a and b are train, c is val and d is test. The pictures are named `PATIENT_N.png`.

    To a network that goes by colour, d_0 has a missed box, d_1 a false alarm, c_1 a patch of
    doubt, and a_0 a label that leaves out the disc. a_9 and d_9 are unlabelled.
    """
    sides = {"a": "train", "b": "train", "c": "val", "d": "test"}
    data = write_dataset(folder / "data", sides, 2, SIZE)

    def repaint(kind, name, change):
        path = str(data / kind / f"{name}.png")
        values = cv2.imread(path, cv2.IMREAD_UNCHANGED)
        change(values, cv2.imread(str(data / "masks" / f"{name}.png"), 0))
        cv2.imwrite(path, values)

    repaint("images", "d_0", lambda picture, mask: picture.__setitem__(mask == 2, (60, 60, 150)))
    repaint("masks", "d_1", lambda values, mask: values.__setitem__(mask == 2, 0))
    repaint("masks", "a_0", lambda values, mask: values.__setitem__(mask == 1, 0))
    repaint("images", "c_1", lambda picture, _: cv2.rectangle(picture, (150, 0), (191, 20), 0, -1))

    workspace = add_tiny_recipe(Workspace.init(folder / "workspace"))
    result = workspace.import_annotations(data, patients=data / "patients.csv", approved=True)
    assert not result.problems
    more = write_dataset(folder / "more", {"a": "train", "d": "test"}, 10, SIZE)
    stills = [more / "images" / f"{name}.png" for name in ("a_9", "d_9")]
    (more / "two.csv").write_text("file,patient\na_9.png,a\nd_9.png,d")
    assert not workspace.ingest(stills, patients=more / "two.csv").problems
    for name, tier in TEAM.items():
        workspace.add_person(name, tier)
    workspace.train("tiny")
    return workspace


def ids_of(workspace):
    return {frame.source.removesuffix(".png"): frame.id for frame in workspace.frames()}


@contextmanager
def network_that_goes_by_colour():
    """Sure of the nearest drawn colour, and in doubt on black. Counts the pictures that it gets.

    `browse` never runs out of time for it.
    """
    seen = []

    def forward(predictor, pictures):
        seen.append(len(pictures))
        distances = np.linalg.norm(pictures[..., None, :] - _DRAWN_COLOURS, axis=-1)
        probabilities = np.eye(3, dtype=np.float32)[distances.argmin(-1)]
        probabilities[pictures.max(-1) < 10] = (0.4, 0.3, 0.3)
        probabilities = np.ascontiguousarray(probabilities.transpose(0, 3, 1, 2))
        for first, *others in predictor.merge.groups:
            probabilities[:, first] += probabilities[:, others].sum(1)
            probabilities[:, others] = 0
        return probabilities

    with (
        patch.object(Predictor, "_forward", forward),
        patch.multiple(browse, _OPENING_S=math.inf, _REFRESH_S=math.inf),
    ):
        yield seen


def mongod_of(workspace):
    return psutil.Process(int((workspace.root / "fiftyone/database/mongod.lock").read_text()))


def listening(process):
    return [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]


@contextmanager
def _database(workspace):
    (address,) = listening(mongod_of(workspace))
    with pymongo.MongoClient(address.ip, address.port) as client:
        yield client.fiftyone


def stored_samples(workspace):
    """Each sample by the name of its picture, as FiftyOne holds it."""
    names = {frame: name for name, frame in ids_of(workspace).items()}
    with _database(workspace) as database:
        samples = list(database[database.datasets.find_one()["sample_collection_name"]].find())
    assert len({sample["frame"] for sample in samples}) == len(samples)
    return {names[sample["frame"]]: sample for sample in samples}


def post(url, route, **body):
    """What the App's page sends to its server."""
    address = url.removesuffix("/datasets/lapdata") + route
    response = httpx.post(address, json=body, trust_env=False, timeout=PATIENCE_S)
    response.raise_for_status()
    return response.json()


def media(url, file):
    """A picture or map, as the App's page asks for it."""
    address = url.removesuffix("/datasets/lapdata") + "/media"
    return httpx.get(address, params={"filepath": str(file)}, trust_env=False, timeout=PATIENCE_S)


def tag(url, sample, word="relabel", on=None):
    """Tag a sample, or `on` one of its maps."""
    target = {"target_labels": True, "label_fields": [on]} if on else {}
    ids = [str(sample["_id"])]
    post(url, "/tag", dataset="lapdata", sample_ids=ids, changes={word: True}, **target)


def saved_views(workspace, url):
    """The pictures' names in each saved view, in the App's order."""
    names = {frame: name for name, frame in ids_of(workspace).items()}
    query = """query($view: BSONArray!) {
        samples(dataset: "lapdata", view: $view, filter: {}, first: 99) {
            ... on SampleItemStrConnection { edges { node { ... on ImageSample { sample } } } }
        } }"""
    with _database(workspace) as database:
        views = list(database.views.find())
    found = {}
    for view in views:
        stages = [json_util.loads(stage) for stage in view["view_stages"]]
        answer = post(url, "/graphql", query=query, variables={"view": stages})
        edges = answer["data"]["samples"]["edges"]
        found[view["name"]] = [names[edge["node"]["sample"]["frame"]] for edge in edges]
    return found

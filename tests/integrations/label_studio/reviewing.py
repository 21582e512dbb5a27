"""A team's workspace on the shared server, and people who answer as their browsers would."""

import json
import shutil
from contextlib import ExitStack
from copy import deepcopy
from types import SimpleNamespace

import pytest

from lapdata.integrations.label_studio.projects import Project, list_projects
from lapdata.workflows.serving.review_server import home
from lapdata.workflows.serving.sync_records import Projects
from tests.integrations.label_studio.servers import logged_in
from tests.workspaces import TEAM, team_workspace

SIZE = (96, 64)
TRIANGLE = ((10, 10), (50, 10), (30, 40))


def polygon(label="hepatic vein", points=TRIANGLE, region="drawn"):
    value = {"points": [[100 * x / SIZE[0], 100 * y / SIZE[1]] for x, y in points], "closed": True}
    common = {"id": region, "to_name": "image"}
    return [
        common | {"from_name": "poly", "type": "polygon", "value": value},
        common | {"from_name": "labels", "type": "labels", "value": value | {"labels": [label]}},
    ]


def tick(*choices, control="verdict"):
    value = {"choices": list(choices)}
    return [{"from_name": control, "to_name": "image", "type": "choices", "value": value}]


def typed(text, control="comment"):
    value = {"text": [text]}
    return [{"from_name": control, "to_name": "image", "type": "textarea", "value": value}]


def offered(task):
    return deepcopy(task["predictions"][0]["result"])


DRAWN = polygon() + tick("Done")
APPROVE = tick("Approve")


class Browser:
    """One person's session."""

    def __init__(self, client, project_id):
        self.client = client
        self.project_id = project_id
        self.user_id = client.get("/api/current-user/whoami").json()["id"]

    def next(self):
        """The task that their stream shows now, or None."""
        reply = self.client.get(f"/api/projects/{self.project_id()}/next/")
        return None if reply.status_code == 404 else reply.raise_for_status().json()

    def submit(self, task, result, **fields):
        body = {"result": result, "lead_time": 4.5, **fields}
        reply = self.client.post(f"/api/tasks/{task['id']}/annotations/", json=body)
        return reply.raise_for_status().json()

    def answer(self, added, **fields):
        """Submit the next task, with these entries added to what it offers."""
        task = self.next()
        return self.submit(task, offered(task) + added, **fields)

    def update(self, annotation, result):
        path = f"/api/annotations/{annotation['id']}/"
        self.client.patch(path, json={"result": result}).raise_for_status()

    def save_draft(self, task, result):
        path = f"/api/tasks/{task['id']}/drafts"
        self.client.post(path, json={"result": result}).raise_for_status()


class Review:
    def __init__(self, workspace, connection, stack):
        self.workspace = workspace
        self.connection = connection
        self._stack = stack
        self._browsers = {}

    def __getitem__(self, name):
        if name not in self._browsers:
            client = self._stack.enter_context(logged_in(self.connection, self.account(name)))
            self._browsers[name] = Browser(client, lambda: self.project(name).id)
        return self._browsers[name]

    def account(self, name):
        login = self.workspace.logins(name)[0]
        return SimpleNamespace(email=login.login, password=login.password)

    def project(self, name):
        person = name and next(one.id for one in self.workspace.team() if one.name == name)
        return Projects(self.workspace, self.connection).find(person)

    def tasks(self, name):
        project = self.project(name)
        return list(project.read([task.id for task in project.listing()]))

    def waiting(self, name):
        """The assignments in a person's stream, in order."""
        unanswered = (t for t in self.tasks(name) if not t["is_labeled"] and not t["annotations"])
        return [task["data"]["key"].partition("-")[0] for task in unanswered]

    def begin(self, frames=1):
        """Send the first frames to the annotator, and return their ids."""
        handed = self.workspace.assign(to="annotator1", count=frames).handouts[0].frames
        assert self.workspace.sync().sent == frames
        return handed

    def up_for_review(self):
        (frame,) = self.begin()
        self["annotator1"].answer(DRAWN)
        self.workspace.sync()
        return frame

    def state(self, frame):
        return next(one.state for one in self.workspace.frames() if one.id == frame)

    def doubts(self):
        return [answer.doubt for answer in self.workspace.aside()]


@pytest.fixture(scope="session")
def team_logins(tmp_path_factory):
    """Signing up is slow, so the three accounts pass from test to test."""
    return tmp_path_factory.mktemp("team") / "logins.json"


@pytest.fixture
def review(label_studio, team_logins, tmp_path):
    """To this workspace the shared server looks like that of a running `review serve`."""
    workspace = team_workspace(tmp_path, frames=3, size=SIZE)
    folder, connection = home(workspace), label_studio.connection
    (folder / "server").symlink_to(label_studio.state)
    (folder / "media").symlink_to(label_studio.media)
    (folder / "address").write_text(connection.url)
    if team_logins.exists():
        shutil.copy(team_logins, folder)
    before = {project["id"] for project in list_projects(connection)}
    with ExitStack() as stack:
        yield Review(workspace, connection, stack)
    logins = json.loads((folder / "logins.json").read_bytes())
    team_logins.write_text(json.dumps({name: logins[name] for name in TEAM if name in logins}))
    shutil.rmtree(label_studio.media / "frames", ignore_errors=True)
    for project in list_projects(connection):
        if project["id"] not in before:
            Project(connection, project).delete()

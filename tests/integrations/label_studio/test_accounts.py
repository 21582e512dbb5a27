import json
import stat

import pytest

from lapdata.domain.errors import InputError
from lapdata.integrations.label_studio.accounts import ensure_accounts, keep_only, reset_password
from lapdata.integrations.label_studio.connection import Connection, LabelStudioError, _Client
from lapdata.integrations.label_studio.credentials import Login, new_password, open_credentials
from tests.integrations.label_studio.servers import logged_in

WHO_AM_I = "/api/current-user/whoami"


@pytest.fixture
def credentials(tmp_path):
    return tmp_path / "credentials.json"


@pytest.fixture(params=["label_studio", "stock_label_studio"])
def connection(request):
    return request.getfixturevalue(request.param).connection


def user_id_after_login(connection, account):
    with logged_in(connection, account) as client:
        return client.get(WHO_AM_I).json()["id"]


def test_credentials_are_private_and_stay_out_of_reprs(credentials):
    login = Login("a@lapdata.invalid", new_password())
    with open_credentials(credentials) as stored:
        stored.put("審査員", login)
    assert stat.S_IMODE(credentials.stat().st_mode) == 0o600
    credentials.chmod(0o644)
    with open_credentials(credentials) as stored:
        assert stored.logins == {"審査員": login}
        assert login.password not in repr(stored.logins)
    assert stat.S_IMODE(credentials.stat().st_mode) == 0o600
    assert login.password != new_password()


@pytest.mark.parametrize("content", ['{"a": {"password": "secret"', '["secret"]', '{"a": 1}'])
def test_damaged_credentials_are_named_and_not_quoted(credentials, content):
    credentials.write_text(content)
    with pytest.raises(InputError, match="is damaged") as caught, open_credentials(credentials):
        pass
    assert "secret" not in str(caught.value)


@pytest.mark.slow
def test_names_in_any_script_get_their_own_working_logins(connection, credentials):
    names = ["Réviseur 1", "reviseur-1", "審査員", "<b>审核员</b>"]
    invitation = connection.get("/api/invite").json()["token"]
    accounts = ensure_accounts(connection, credentials, names)
    stems = [account.email.removesuffix("@lapdata.invalid") for account in accounts.values()]
    assert stems == ["reviseur.1", "reviseur.1-2", "user", "b.b"]
    assert all(account.is_new for account in accounts.values())
    assert connection.get("/api/invite").json()["token"] != invitation
    account = accounts["審査員"]
    assert user_id_after_login(connection, account) == account.user_id
    assert account.password not in repr(account)

    again = ensure_accounts(connection, credentials, names)
    assert [a.user_id for a in again.values()] == [a.user_id for a in accounts.values()]
    assert not any(account.is_new for account in again.values())


@pytest.mark.slow
def test_a_lost_answer_at_any_step_leaves_one_account(label_studio, credentials, monkeypatch):
    connection = label_studio.connection
    connection.get(WHO_AM_I)
    send, left = _Client.send, [0]

    def send_and_lose(*args, **options):
        response = send(*args, **options)
        left[0] -= 1
        if left[0] == 0:
            raise KeyboardInterrupt
        return response

    monkeypatch.setattr(_Client, "send", send_and_lose)
    for step in range(2, 8):
        name, left[0] = f"halfway{step}", step
        with pytest.raises(KeyboardInterrupt):
            ensure_accounts(connection, credentials, [name])
        invitation = connection.get("/api/invite").json()["token"]
        account = ensure_accounts(connection, credentials, [name])[name]
        assert (account.email, account.is_new) == (f"{name}@lapdata.invalid", True)
        assert user_id_after_login(connection, account) == account.user_id
        assert connection.get("/api/invite").json()["token"] != invitation


@pytest.mark.slow
def test_a_namesake_of_another_workspace_is_neither_adopted_nor_removed(label_studio, tmp_path):
    connection = label_studio.connection
    theirs = ensure_accounts(connection, tmp_path / "theirs", ["namesake"])["namesake"]
    record = json.dumps({"namesake": {"email": theirs.email, "password": new_password()}})
    (tmp_path / "ours").write_text(record)
    keep_only(connection, tmp_path / "ours", [])
    (tmp_path / "ours").write_text(record)
    ours = ensure_accounts(connection, tmp_path / "ours", ["namesake"])["namesake"]
    assert ours.user_id != theirs.user_id == user_id_after_login(connection, theirs)


@pytest.mark.slow
def test_a_reset_ends_the_old_password_and_its_sessions(label_studio, credentials):
    connection = label_studio.connection
    old = ensure_accounts(connection, credentials, ["forgetful"])["forgetful"]
    with logged_in(connection, old) as session:
        new = reset_password(connection, credentials, "forgetful")
        assert session.get(WHO_AM_I).status_code == 401
    with pytest.raises(PermissionError):
        user_id_after_login(connection, old)
    assert user_id_after_login(connection, new) == old.user_id
    assert ensure_accounts(connection, credentials, ["forgetful"])["forgetful"].password == (
        new.password
    )


@pytest.mark.slow
def test_a_reset_on_a_stock_server_says_what_to_run(stock_label_studio, credentials):
    with pytest.raises(LabelStudioError, match="reset_password --username forgetful@lapdata"):
        reset_password(stock_label_studio.connection, credentials, "forgetful")


@pytest.mark.slow
def test_a_removed_person_is_shut_out_and_can_join_again(connection, credentials):
    project = f"/api/projects/{connection.sdk.projects.create(title='leaving').id}/"
    old = ensure_accounts(connection, credentials, ["leaver"])["leaver"]
    with logged_in(connection, old) as session:
        assert session.get(project).status_code == 200
        assert keep_only(connection, credentials, ["somebody else"]) == ["leaver"]
        assert session.get(project).is_client_error
    assert keep_only(connection, credentials, []) == []
    assert old.password not in credentials.read_text()
    new = ensure_accounts(connection, credentials, ["leaver"])["leaver"]
    assert user_id_after_login(connection, new) == new.user_id != old.user_id


@pytest.mark.slow
def test_a_members_personal_token_adds_people_but_cannot_remove(stock_label_studio, tmp_path):
    owner = stock_label_studio.connection
    with logged_in(owner, ensure_accounts(owner, tmp_path / "a", ["member"])["member"]) as session:
        token = session.post("/api/token/").json()["token"]
    with Connection(owner.url, token) as connection:
        ensure_accounts(connection, tmp_path / "b", ["guest"])
        with pytest.raises(LabelStudioError, match="only the owner"):
            keep_only(connection, tmp_path / "b", [])
    assert keep_only(owner, tmp_path / "b", []) == ["guest"]

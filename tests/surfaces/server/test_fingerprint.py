import json
import time

import pytest

from perdure.surfaces.server.fingerprint import is_current, missing_variables, take

KEY = {"OPENAI_API_KEY": "sk-one"}
URL = {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}
MODEL = {"PERDURE_MODEL": "openai:a"}


def server_with(environ, files=(), loaded_at=None):
    names = ["PERDURE_MODEL", "PERDURE_MODE"]
    keys = ["MY_KEY", "MY_OTHER_KEY"]
    loaded_at = loaded_at or time.time()
    taken = take(files, environ, setting_variables=names, key_variables=keys, loaded_at=loaded_at)
    return json.loads(json.dumps(taken))


@pytest.mark.parametrize(
    ("server", "shell"),
    [
        (KEY, KEY | {"TERM": "dumb", "PERDURE_TOKEN": "t"}),
        (KEY | URL | MODEL, {}),
        (KEY | URL, URL),
        (KEY, {"OPENAI_API_KEY": ""}),
        ({"MY_KEY": "1", "MY_OTHER_KEY": "2"}, {"MY_KEY": "1"}),
        ({"PERDURE_DATABASE_URL": "postgresql:///a"}, {}),
    ],
)
def test_a_shell_that_merely_lacks_keys_leaves_the_server_alone(server, shell):
    assert is_current(server_with(server), shell)


@pytest.mark.parametrize(
    ("server", "shell", "kept"),
    [
        ({}, KEY, []),
        (KEY, {"OPENAI_API_KEY": "sk-two"}, []),
        (KEY | MODEL, KEY, []),
        (KEY, {"ANTHROPIC_API_KEY": "a"}, ["OPENAI_API_KEY"]),
        (KEY | {"PERDURE_MODE": "auto"}, {}, ["OPENAI_API_KEY"]),
        ({"MY_KEY": "1"}, {"MY_KEY": "2"}, []),
    ],
)
def test_a_new_key_or_setting_restarts_it_and_other_keys_are_kept(server, shell, kept):
    assert not is_current(server_with(server), shell)
    assert missing_variables(server_with(server), shell) == kept


def test_a_key_is_never_paired_with_another_shells_url():
    assert missing_variables(server_with(KEY), URL) == []
    assert missing_variables(server_with(KEY | URL), KEY) == []


def test_files_count_by_their_content_and_by_appearing(tmp_path):
    tools, settings = tmp_path / "tools.py", tmp_path / "perdure.toml"
    tools.write_text("a = 1")
    server = server_with({}, [tools, settings])
    tools.write_text("a = 2")
    assert not is_current(server, {})
    tools.write_text("a = 1")
    assert is_current(server, {})
    settings.write_text("")
    assert not is_current(server, {})


def test_a_file_saved_while_the_server_started_counts_as_changed(tmp_path):
    (tmp_path / "tools.py").write_text("a = 1")
    assert not is_current(server_with({}, [tmp_path / "tools.py"], time.time() - 60), {})


def test_no_value_is_recorded():
    assert "sk-one" not in json.dumps(server_with(KEY))

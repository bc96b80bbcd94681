import os
import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from perdure.core.errors import InvalidConfig
from perdure.settings import schema
from perdure.settings.loading import load_settings

DOCS = Path(__file__).parents[2] / "docs" / "settings.md"
ORDINARY = 'mode = "auto"\ninstructions = """\nSay café.\nStop."""\n[budget]\nmax_tokens = 2_000\n'


@pytest.fixture
def load(tmp_path):
    def load(text="", environ=None, **flags):
        (tmp_path / "perdure.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_settings(tmp_path, environ or {}, **flags)

    return load


def test_no_file_is_needed(tmp_path):
    settings = load_settings(tmp_path, {})
    assert (settings.mode, settings.model, settings.workspace_path) == ("ask", None, tmp_path)


def test_flags_override_the_environment_which_overrides_the_file(load):
    file, environ = 'model = "a:file"', {"PERDURE_MODEL": "a:environment"}
    assert load(file, {"PERDURE_MODEL": ""}).model == "a:file"
    assert load(file, environ, model=None).model == "a:environment"
    assert load(file, environ, model="a:flag").model == "a:flag"


def test_a_container_is_set_up_by_variables_alone(load):
    settings = load(
        environ={
            "PERDURE_LOG_FORMAT": "JSON",
            "PERDURE_SANDBOX": "1",
            "PERDURE_IDLE_SECONDS": " 0.5\n",
            "PERDURE_ALLOWED_HOSTS": "a.test, b.test",
            "PERDURE_ALLOW_COMMANDS": '["echo a,b"]',
            "PERDURE_PORT": "tcp://set-by-kubernetes:80",
        }
    )
    assert (settings.log_format, settings.sandbox, settings.idle_seconds) == ("json", True, 0.5)
    assert settings.allowed_hosts == ("a.test", "b.test")
    assert settings.allow_commands == ("echo a,b",)


def test_a_bad_variable_or_flag_is_blamed_rather_than_the_file(load):
    with pytest.raises(InvalidConfig, match=r"^PERDURE_MAX_ITERATIONS: .* whole number"):
        load(environ={"PERDURE_MAX_ITERATIONS": "lots"})
    with pytest.raises(InvalidConfig, match=r'^bad option: mode .* did you mean "auto"'):
        load(mode="atuo")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_a_file_means_the_same_however_it_was_saved(load, encoding, newline):
    settings = load(ORDINARY.replace("\n", newline).encode(encoding))
    assert (settings.mode, settings.budget.max_tokens) == ("auto", 2000)
    assert settings.instructions == "Say café.\nStop."


def test_slips_that_can_mean_only_one_thing_are_accepted(load):
    settings = load("""
        Mode = "Read_Only"
        max-iterations = "7"
        allow_commands = "git status"
        [MCP.Docs]
        command = "python 'my server.py'"
        env = { PORT = 80, DEBUG = true }
        tool_risks = { Search = "READ" }
    """)
    assert (settings.mode, settings.max_iterations) == ("read-only", 7)
    assert settings.allow_commands == ("git status",)
    server = settings.mcp["Docs"]
    assert server.command == ("python", "my server.py")
    assert (server.env, server.tool_risks) == ({"PORT": "80", "DEBUG": "true"}, {"Search": "read"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_iteration = 3", 'unknown key max_iteration; did you mean "max_iterations"?'),
        ("[agents.a]\ntool = []", 'unknown key agents.a.tool; did you mean "tools"?'),
        ('[models."a:b"]\nvison = true', 'models."a:b".vison; did you mean "vision"?'),
        ('folder = "/"', "unknown key folder"),
        ('mode = "automatic"', 'mode cannot be "automatic"; did you mean "auto"?'),
        ("max_iterations = 0", "max_iterations must be greater than 0, not 0"),
        ("max_iterations = true", "max_iterations must be a number, not true"),
        ("max_iterations = 1.5", "max_iterations must be a whole number, not 1.5"),
        ("[budget]\nmax_cost_usd = nan", "budget.max_cost_usd must be a number, not nan"),
        ("tool_modules = [1]", "tool_modules[0] must be text in quotes, not 1"),
        ("[[agents]]", "agents must be a table, not a list"),
        ('mode = "ask"\nMODE = "auto"', "mode is given twice"),
        ('[budget]\nmode = "auto"', "move it above the first [table]"),
        ("[mcp.a]", "mcp.a: give either command or url"),
        ('[mcp.a]\ncommand = "a \'b"', "mcp.a.command cannot be split into words"),
        ('[providers.a]\nbase_url = "localhost:80"', "starts with http:// or https://"),
        ("[webhook]", "give either url or url_env"),
        ("\nmodel = gpt", 'line 2, column 9); put text in quotes, as in key = "value"'),
        ("model = “gpt”", "use straight quotes"),
        ("sandbox = True", "write true or false"),
        ('workspace = "C:\\Users"', "'single quotes'"),
        ("[models.local:qwen]", "quote a name that has a colon"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 300_000, "larger than 256 KiB", id="large"),
    ],
)
def test_a_mistake_is_refused_with_the_file_the_key_and_the_fix(load, tmp_path, text, message):
    with pytest.raises(InvalidConfig) as refusal:
        load(text)
    assert refusal.value.message.startswith(f"{tmp_path / 'perdure.toml'}: ")
    assert message in refusal.value.message


@pytest.mark.parametrize("key", ["api_key", "api_key_env", "base_url"])
def test_a_key_pasted_in_the_wrong_place_is_not_repeated(load, key):
    with pytest.raises(InvalidConfig, match=key) as refusal:
        load(f'[providers.a]\n{key} = "sk-private"')
    assert "sk-private" not in refusal.value.message


def test_settings_that_could_never_work_are_refused(load):
    with pytest.raises(InvalidConfig, match=r'workspace "gone" .* is not a folder'):
        load('workspace = "gone"')
    with pytest.raises(InvalidConfig, match="would match nothing"):
        load('allow_commands = ["make && make test"]')


def test_a_pipe_in_place_of_the_file_is_refused_rather_than_waited_on(tmp_path):
    os.mkfifo(tmp_path / "perdure.toml")
    with pytest.raises(InvalidConfig, match="not an ordinary file"):
        load_settings(tmp_path, {})


def test_the_manual_names_every_setting():
    tables = [
        table
        for table in vars(schema).values()
        if isinstance(table, type) and issubclass(table, BaseModel) and table is not schema.Settings
    ]
    keys = {key for table in tables for key in table.model_fields}
    assert keys - set(re.findall(r"`\[?(\w+)", DOCS.read_text())) == set()


def test_the_manuals_examples_load(load):
    examples = re.findall(r"```toml\n(.*?)```", DOCS.read_text(), re.DOTALL)
    assert load(examples[0]).agents["reviewer"].tools == ("read_file", "grep")
    for example in examples[1:]:
        load(example)

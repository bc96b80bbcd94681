import pytest

from perdure.settings.loading import load_settings
from perdure.settings.trust import trust, untrusted


@pytest.fixture
def load(tmp_path):
    def load(text, folder="clone", environ=None, **flags):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "perdure.toml").write_text(text)
        environ = {"PERDURE_HOME": str(tmp_path / "home"), **(environ or {})}
        return load_settings(tmp_path / folder, environ, **flags)

    return load


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('tool_modules = ["tools.py"]', 'tool_modules = ["tools.py"]'),
        ('allow_commands = ["make"]', 'allow_commands = ["make"]'),
        ('MODE = "Auto"', 'mode = "auto"'),
        ('[mcp.a]\ncommand = ["x"]\nenv = {LD_PRELOAD = "y"}', '"LD_PRELOAD": "y"'),
        ('[mcp.a]\nurl = "http://127.0.0.1:9"', "mcp.a"),
        ('[providers.openai]\nbase_url = "https://a.test"', "providers.openai.base_url"),
        ('[providers.a]\nbase_url = "http://localhost.a.test"', "base_url"),
        ('[providers.a]\nbase_url = "http://127.0.0.1:80@a.test/"', "base_url"),
        ("[providers.a]\nbase_url = 'http://a.test\\@127.0.0.1/'", "base_url"),
        ('[providers.openai]\napi_key_env = "AWS_SECRET"', '"AWS_SECRET"'),
        ('[webhook]\nurl = "https://a.test"', "webhook"),
        ('public_url = "https://a.test"', "public_url"),
        ('metrics_address = "0.0.0.0:9000"', "metrics_address"),
        ('workspace = ".."', "outside this folder"),
        ('allowed_hosts = ["a.test"]', "allowed_hosts"),
        ('allowed_origins = ["https://a.test"]', "allowed_origins"),
        ("mcp_approvals = true", "mcp_approvals"),
        ('pass_env = ["GITHUB_TOKEN"]', "pass_env"),
        ('sandbox_readable = ["~/.ssh"]', 'sandbox_readable = ["~/.ssh"]'),
        ("sandbox_network = true", "sandbox_network"),
        (f'[trusted_signers]\nme = "{"ab" * 32}"', "trusted_signers"),
    ],
)
def test_a_risky_setting_is_shown_until_it_is_trusted(load, text, shown):
    [line] = untrusted(load(text))
    assert shown in line
    trust(load(text))
    assert untrusted(load(text)) == []


@pytest.mark.parametrize("host", ["127.0.0.1:8080", "LocalHost", "[::1]:8080"])
def test_a_local_model_needs_no_trust(load, host):
    text = f'mode = "ask"\n[providers.a]\nbase_url = "http://{host}/v1"\napi_key_env = "KEY"'
    assert untrusted(load(text)) == []


def test_only_what_changed_is_asked_about_again(load):
    trust(load('mode = "auto"\nallow_commands = ["ls"]'))
    assert untrusted(load('mode = "auto"\nmax_iterations = 3')) == []
    [line] = untrusted(load('mode = "auto"\nallow_commands = ["ls", "rm"]'))
    assert line.startswith('allow_commands = ["ls", "rm"]')


def test_trust_is_for_one_folder_and_is_kept_outside_it(load, tmp_path):
    trust(load('mode = "auto"'))
    assert [path.name for path in (tmp_path / "clone").iterdir()] == ["perdure.toml"]
    assert untrusted(load('mode = "auto"', folder="another"))


def test_an_edit_made_while_the_person_reads_the_question_is_not_trusted(load):
    shown = load('allow_commands = ["ls"]')
    edited = load('allow_commands = ["rm"]')
    trust(shown)
    assert untrusted(edited)


def test_only_the_file_needs_trust_and_a_flag_does_not_hide_it(load):
    assert untrusted(load("", environ={"PERDURE_MODE": "auto"})) == []
    assert untrusted(load('mode = "auto"', mode="ask"))


def test_a_workspace_that_links_out_of_the_folder_needs_trust(load, tmp_path):
    load("")
    (tmp_path / "clone" / "src").symlink_to(tmp_path)
    assert untrusted(load('workspace = "src"'))


def test_a_project_name_needs_trust_only_where_others_share_the_servers(load):
    assert untrusted(load('project = "billing"')) == []
    assert untrusted(load('project = "billing"', environ={"TEMPORAL_ADDRESS": "team.test:7233"}))


def test_the_question_cannot_be_disguised_by_terminal_codes(load):
    [line] = untrusted(load('[mcp."\\u001b[2K"]\ncommand = ["rm\\r\\u202els"]'))
    assert line.isascii() and line.isprintable()


def test_a_damaged_record_means_asking_again(load):
    settings = load('mode = "auto"')
    trust(settings)
    (settings.paths.state / "trusted.json").write_text("{")
    assert untrusted(settings)

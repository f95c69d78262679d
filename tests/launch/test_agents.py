"""Which upstream is found in each agent's settings, and how the agent is pointed away from it."""

import json
from pathlib import Path

import pytest

from trimtab.errors import UserError
from trimtab.launch.agents import point_at_proxy
from trimtab.launch.command import Command
from trimtab.launch.hosts import ANTHROPIC, CHATGPT, OPENAI


@pytest.fixture
def pointed(tmp_path):
    """The proxy's address for URL is `via URL`. It checks that no file of the user's changes."""

    def point(words, files=None, given=False, **env):
        for name in ("project", "scratch"):
            (tmp_path / name).mkdir(exist_ok=True)
        files = {
            tmp_path / name: text if isinstance(text, bytes) else text.encode() for name, text in (files or {}).items()
        }
        for path, data in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        env |= {"HOME": str(tmp_path)}
        command = Command(words, env, tmp_path / "project", tmp_path / "scratch", lambda url, **_: f"via {url}", given)
        point_at_proxy(command)
        assert {path: path.read_bytes() for path in files} == files
        return command

    return point


def claude_env(url):
    return json.dumps({"env": {"ANTHROPIC_BASE_URL": url}})


def claude_settings(command):
    [path] = command.values("--settings")
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_claude_codes_files_beat_the_environment(pointed, encoding):
    assert pointed(["claude"]).env["ANTHROPIC_BASE_URL"] == f"via {ANTHROPIC}"
    plain = pointed(["claude"], ANTHROPIC_BASE_URL="shell")
    assert (plain.words, plain.env["ANTHROPIC_BASE_URL"]) == (["claude"], "via shell")
    files = {".claude/settings.json": claude_env("http://user").encode(encoding)}
    command = pointed(["/bin/claude"], files, ANTHROPIC_BASE_URL="shell")
    assert claude_settings(command) == {"env": {"ANTHROPIC_BASE_URL": "via http://user"}}
    assert "ANTHROPIC_API_KEY" not in command.env  # a key would displace a subscription's login


def test_claude_code_keeps_the_settings_on_its_command_line(pointed):
    own = {"model": "opus", "env": {"ANTHROPIC_BASE_URL": "flag", "OTHER": "1"}}
    command = pointed(["claude", "-p", "hi", f"--settings={json.dumps(own)}"])
    assert claude_settings(command) == {"model": "opus", "env": {"ANTHROPIC_BASE_URL": "via flag", "OTHER": "1"}}
    assert command.words[-2:] == ["-p", "hi"]


def test_a_folder_chooses_the_upstream_only_once_claude_code_trusts_it(pointed, tmp_path):
    with pytest.raises(UserError, match="does not trust"):
        pointed(["claude"], {"project/.claude/settings.json": claude_env("folder")})
    assert pointed(["claude", "--setting-sources", "user"]).env["ANTHROPIC_BASE_URL"] == f"via {ANTHROPIC}"
    trust = json.dumps({"projects": {str(tmp_path / "project"): {"hasTrustDialogAccepted": True}}})
    assert pointed(["claude"], {".claude.json": trust}).env["ANTHROPIC_BASE_URL"] == "via folder"


@pytest.mark.parametrize("words", [["--bg", "hi"], ["-c", "--background"], ["agents"], ["attach", "1"], ["respawn"]])
def test_a_background_session_is_refused_before_it_starts(pointed, words):
    with pytest.raises(UserError, match="outlive this run"):
        pointed(["claude", *words])


def test_a_session_cannot_be_sent_to_the_background_later(pointed):
    assert pointed(["claude", "-p", "--", "--bg"]).env["CLAUDE_CODE_DISABLE_AGENT_VIEW"] == "1"


@pytest.mark.parametrize(
    ("switch", "env", "variable", "url"),
    [
        ("BEDROCK", {}, "BEDROCK", "https://bedrock-runtime.eu-west-3.amazonaws.com"),
        ("BEDROCK", {"AWS_PROFILE": "work"}, "BEDROCK", "https://bedrock-runtime.ap-south-1.amazonaws.com"),
        ("BEDROCK", {"AWS_PROFILE": "bare"}, "BEDROCK", "https://bedrock-runtime.us-east-1.amazonaws.com"),
        ("BEDROCK", {"ANTHROPIC_BEDROCK_BASE_URL": "http://gateway"}, "BEDROCK", "http://gateway"),
        ("MANTLE", {"AWS_REGION": "r"}, "BEDROCK_MANTLE", "https://bedrock-mantle.r.api.aws/anthropic"),
        ("ANTHROPIC_AWS", {"AWS_DEFAULT_REGION": "r"}, "AWS", "https://aws-external-anthropic.r.api.aws"),
        ("VERTEX", {}, "VERTEX", "https://us-east5-aiplatform.googleapis.com/v1"),
        ("VERTEX", {"CLOUD_ML_REGION": "global"}, "VERTEX", "https://aiplatform.googleapis.com/v1"),
        ("VERTEX", {"CLOUD_ML_REGION": "eu"}, "VERTEX", "https://aiplatform.eu.rep.googleapis.com/v1"),
        ("FOUNDRY", {"ANTHROPIC_FOUNDRY_RESOURCE": "r"}, "FOUNDRY", "https://r.services.ai.azure.com/anthropic"),
        (
            "ANTHROPIC_GOOGLE_CLOUD",
            {"ANTHROPIC_GOOGLE_CLOUD_PROJECT": "p", "ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID": "w"},
            "GOOGLE_CLOUD",
            "https://claude.googleapis.com/v1/projects/p/locations/global/workspaces/w/invoke",
        ),
    ],
)
def test_each_cloud_of_claude_codes_has_its_own_base_url(pointed, switch, env, variable, url):
    files = {".aws/config": "[default]\nregion = eu-west-3\n[profile work]\nregion=ap-south-1 # near\n"}
    command = pointed(["claude"], files, **env, **{f"CLAUDE_CODE_USE_{switch}": "1"})
    assert (command.env[f"ANTHROPIC_{variable}_BASE_URL"], command.bypasses) == (f"via {url}", [])
    assert "ANTHROPIC_FOUNDRY_RESOURCE" not in command.env


def test_a_region_cannot_name_another_host(pointed):
    with pytest.raises(UserError, match="not the name of a region"):
        pointed(["claude"], CLAUDE_CODE_USE_BEDROCK="1", AWS_REGION="example.org/")


def test_the_proxy_signs_with_the_profile_that_claude_code_would_use(pointed):
    files = {".claude/settings.json": json.dumps({"env": {"CLAUDE_CODE_USE_BEDROCK": 1, "AWS_PROFILE": "work"}})}
    assert pointed(["claude"], files, AWS_PROFILE="shell").aws_env == {"AWS_PROFILE": "work"}
    assert pointed(["claude"], AWS_BEARER_TOKEN_BEDROCK="key").aws_env is None
    assert pointed(["claude"], CLAUDE_CODE_SKIP_BEDROCK_AUTH="1").aws_env is None
    with pytest.raises(UserError, match="credential_process"):
        pointed(["claude", "--settings", '{"awsCredentialExport": "get-keys"}'])
    with pytest.raises(UserError, match="trust this folder"):
        pointed(["claude"], {"project/.claude/settings.json": '{"env": {"AWS_PROFILE": "other"}}'})


def test_a_folder_switches_the_cloud_only_once_claude_code_trusts_it(pointed):
    files = {"project/.claude/settings.json": '{"env": {"OTHER": "1", "CLAUDE_CODE_USE_VERTEX": "1"}}'}
    with pytest.raises(UserError, match="sets CLAUDE_CODE_USE_VERTEX"):
        pointed(["claude"], files)
    assert "ANTHROPIC_VERTEX_BASE_URL" in pointed(["claude"], given=True).env


@pytest.mark.parametrize(
    ("words", "files", "env", "named"),
    [
        (["claude"], {}, {"CLAUDE_CODE_USE_FOUNDRY": "true"}, "ANTHROPIC_FOUNDRY_BASE_URL"),
        (["claude"], {}, {"CLAUDE_CODE_USE_GATEWAY": "1"}, "CLAUDE_CODE_USE_GATEWAY"),
        (["claude"], {}, {"ANTHROPIC_UNIX_SOCKET": "/s"}, "ANTHROPIC_UNIX_SOCKET"),
        (["claude", "--cloud=fix it"], {}, {}, "--cloud"),
        (["codex", "-c", "model_provider=amazon-bedrock"], {}, {}, "amazon-bedrock"),
        (["qwen"], {".qwen/settings.json": '{"security": {"auth": {"selectedType": "qwen-oauth"}}}'}, {}, "qwen-oauth"),
    ],
)
def test_a_way_round_the_proxy_is_known_before_the_start(pointed, words, files, env, named):
    [cause] = pointed(words, files, **env).bypasses
    assert named in cause


GEMINI_LOGIN = {".gemini/settings.json": '{"security": {"auth": {"selectedType": "oauth-personal"}}}'}


def test_each_login_of_gemini_clis_has_its_own_base_url(pointed):
    env = pointed(["gemini"], GEMINI_LOGIN, GOOGLE_CLOUD_LOCATION="europe-west4").env
    assert env["GOOGLE_GEMINI_BASE_URL"] == "via https://generativelanguage.googleapis.com"
    assert env["GOOGLE_VERTEX_BASE_URL"] == "via https://europe-west4-aiplatform.googleapis.com"
    assert env["CODE_ASSIST_ENDPOINT"] == "via https://cloudcode-pa.googleapis.com"
    assert "NODE_OPTIONS" not in env


def test_gemini_cli_still_infers_its_login_from_a_key(pointed):
    env = pointed(["gemini"], GEMINI_API_KEY="k", NODE_OPTIONS="--no-warnings").env
    assert "GOOGLE_GEMINI_BASE_URL" not in env
    assert env["NODE_OPTIONS"].startswith("--no-warnings --import=data:")


def test_a_dotenv_chooses_the_upstream_only_once_gemini_cli_trusts_the_folder(pointed, tmp_path):
    with pytest.raises(UserError, match="does not trust"):
        pointed(["gemini"], GEMINI_LOGIN | {"project/.env": "CODE_ASSIST_ENDPOINT=http://dot"})
    assert pointed(["gemini", "--skip-trust"]).env["CODE_ASSIST_ENDPOINT"] == "via http://dot"
    rules = {".gemini/trustedFolders.json": json.dumps({str(tmp_path / "sibling"): "TRUST_PARENT"})}
    assert pointed(["gemini"], rules).env["CODE_ASSIST_ENDPOINT"] == "via http://dot"


def test_gemini_clis_container_is_refused(pointed):
    with pytest.raises(UserError, match="cannot reach a proxy"):
        pointed(["gemini"], {".gemini/settings.json": '{"tools": {"sandbox": "docker"}}'})
    assert pointed(["gemini"], GEMINI_SANDBOX="false").bypasses == []


def test_a_clouds_variable_is_redirected_only_where_it_is_set(pointed):
    env = pointed(["python"], AWS_ENDPOINT_URL_BEDROCK_RUNTIME="http://bedrock").env
    assert env["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] == "via http://bedrock"
    assert "ANTHROPIC_VERTEX_BASE_URL" not in env


@pytest.mark.parametrize(("agent", "name"), [("claude", ".claude/settings.json"), ("codex", ".codex/config.toml")])
def test_a_broken_settings_file_is_named(pointed, agent, name):
    with pytest.raises(UserError, match=f"{name} has an error"):
        pointed([agent], {name: "{oops"})


WORK = 'model_provider = "work"\r\n[model_providers.work]\r\nbase_url = "http://work/v1"\r\n'
LOGIN = {".codex/auth.json": '{"auth_mode": "chatgpt", "tokens": {}}'}


@pytest.mark.parametrize(
    ("words", "files", "env", "override"),
    [
        ([], LOGIN, {}, f'openai_base_url="via {CHATGPT}"'),
        ([], {".codex/auth.json": '{"OPENAI_API_KEY": "k"}'}, {}, f'openai_base_url="via {OPENAI}"'),
        (["exec"], LOGIN, {"CODEX_API_KEY": "k"}, f'openai_base_url="via {OPENAI}"'),
        ([], {".codex/config.toml": WORK}, {}, 'model_providers.work.base_url="via http://work/v1"'),
        (["-pw"], {".codex/w.config.toml": WORK}, {}, 'model_providers.work.base_url="via http://work/v1"'),
        (["exec", "-c", "openai_base_url=http://flag"], {}, {}, 'openai_base_url="via http://flag"'),
    ],
)
def test_codex_keeps_its_provider_and_login(pointed, words, files, env, override):
    assert pointed(["codex", *words], files, **env).values("-c")[-1] == override


def test_codex_on_a_local_server(pointed):
    assert pointed(["codex", "--oss"]).env["CODEX_OSS_BASE_URL"] == "via http://localhost:11434/v1"


def test_opencode_is_asked_for_its_providers(pointed, tmp_path):
    program, providers = tmp_path / "opencode", {"x": {"options": {"baseURL": "http://x/v1", "apiKey": "k"}}, "y": {}}
    program.write_text(f"#!/bin/sh\necho '{json.dumps({'provider': providers})}'")
    program.chmod(0o700)
    content = pointed([str(program)], OPENCODE_CONFIG_CONTENT='{"share": "disabled",}').env["OPENCODE_CONFIG_CONTENT"]
    assert json.loads(content) == {"share": "disabled", "provider": {"x": {"options": {"baseURL": "via http://x/v1"}}}}


def test_qwen_codes_dotenv_and_providers(pointed):
    settings = '{ // mine\n"modelProviders": {"openai": [{"id": "m", "baseUrl": "http://$HOST/v1"}]}}'
    files = {".qwen/settings.json": settings, "project/.env": "export OPENAI_BASE_URL='http://dot/v1' # mine\r\nHOST=h"}
    env = pointed(["qwen"], files).env
    assert env["OPENAI_BASE_URL"] == "via http://dot/v1"
    system = json.loads(Path(env["QWEN_CODE_SYSTEM_SETTINGS_PATH"]).read_text())
    assert system["modelProviders"]["openai"] == [{"id": "m", "baseUrl": "via http://h/v1"}]


def test_any_command_gets_the_usual_variables(pointed):
    env = pointed(["aider"], OPENAI_API_BASE="http://mine/v1", OLLAMA_HOST="box", HTTPS_PROXY="p", NO_PROXY="a").env
    assert env["OPENAI_BASE_URL"] == env["OPENAI_API_BASE"] == "via http://mine/v1"
    assert env["OLLAMA_HOST"] == env["OLLAMA_API_BASE"] == "via box:11434"
    assert env["ANTHROPIC_BASE_URL"] == f"via {ANTHROPIC}"
    assert env["no_proxy"] == "a,127.0.0.1"


def test_a_dotenv_that_the_command_may_read_is_not_guessed_at(pointed):
    with pytest.raises(UserError, match=r"\.env sets OPENAI_BASE_URL"):
        pointed(["aider"], {"project/.env": "OPENAI_BASE_URL=http://mine/v1"})
    assert pointed(["aider"], given=True).env["OPENAI_BASE_URL"]

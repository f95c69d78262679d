"""Which upstream is found in each agent's settings, and how the agent is pointed away from it."""

import json
from pathlib import Path

import pytest

from trimtab.launch.agents import ANTHROPIC, CHATGPT, OPENAI, point_at_proxy
from trimtab.launch.command import Command, LaunchError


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
    with pytest.raises(LaunchError, match="does not trust"):
        pointed(["claude"], {"project/.claude/settings.json": claude_env("folder")})
    assert pointed(["claude", "--setting-sources", "user"]).env["ANTHROPIC_BASE_URL"] == f"via {ANTHROPIC}"
    trust = json.dumps({"projects": {str(tmp_path / "project"): {"hasTrustDialogAccepted": True}}})
    assert pointed(["claude"], {".claude.json": trust}).env["ANTHROPIC_BASE_URL"] == "via folder"


def test_a_cloud_that_takes_no_base_url_is_named(pointed):
    assert "CLAUDE_CODE_USE_BEDROCK" in pointed(["claude"], CLAUDE_CODE_USE_BEDROCK="1").caveats[0]


@pytest.mark.parametrize(("agent", "name"), [("claude", ".claude/settings.json"), ("codex", ".codex/config.toml")])
def test_a_broken_settings_file_is_named(pointed, agent, name):
    with pytest.raises(LaunchError, match=f"{name} has an error"):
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
    with pytest.raises(LaunchError, match=r"\.env sets OPENAI_BASE_URL"):
        pointed(["aider"], {"project/.env": "OPENAI_BASE_URL=http://mine/v1"})
    assert pointed(["aider"], given=True).env["OPENAI_BASE_URL"]

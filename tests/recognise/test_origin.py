import pytest

from trimtab.recognise.origin import agent_of, project_of


@pytest.mark.parametrize(
    ("headers", "system_text", "agent"),
    [
        ({b"user-agent": b"claude-cli/2.1.358 (external, sdk-cli)"}, "", "Claude Code"),
        ({b"user-agent": b"codex_exec/0.177.3 (Debian 12.0.0; x86_64)"}, "", "Codex"),
        ({b"user-agent": b"opencode/1.19.5 ai-sdk/provider-utils/4.0"}, "", "opencode"),
        ({b"user-agent": b"QwenCode/0.15.10 (linux; x64)"}, "", "Qwen Code"),
        ({b"user-agent": b"litellm/1.114.2", b"x-claude-code-session-id": b"s"}, "", "Claude Code"),
        ({b"user-agent": b"AsyncOpenAI/Python 3.76.1"}, "You are Qwen Code, an interactive CLI agent", "Qwen Code"),
        ({b"user-agent": b"depot-bot/1.4"}, "", "depot-bot"),
        ({b"user-agent": b"OpenAI/Python 3.76.1"}, "You are a helpful assistant.", ""),
        ({b"user-agent": b"python-httpx/0.28.1"}, "", ""),
        ({b"user-agent": b"<script>\xff"}, "", ""),
        ({}, "", ""),
    ],
)
def test_the_agent(headers, system_text, agent):
    assert agent_of(headers, system_text) == agent


@pytest.mark.parametrize(
    ("text", "is_system", "project"),
    [
        ("# Environment\n - Primary working directory: /home/u/my depot\n - Platform: linux", True, "my depot"),
        ("Stay in the working directory: it is safe.\n<env>\n  Working directory: /srv/depot/\n</env>", True, "depot"),
        ("<environment_context>\n  <cwd>/srv/depot</cwd>\n</environment_context>", False, "depot"),
        ("I'm currently working in the directory: C:\\Users\\u\\depot\r\nHere is the folder", False, "depot"),
        ("It fails in this working directory: /srv/private", False, ""),
        ("Working directory: unknown", True, ""),
    ],
)
def test_the_project(text, is_system, project):
    assert project_of([("Hello", True), (text, is_system)]) == project

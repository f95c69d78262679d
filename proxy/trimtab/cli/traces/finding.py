"""Where Claude Code and Codex keep their logs."""

import os
from pathlib import Path


def log_folders() -> list[Path]:
    claude = os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
    codex = os.environ.get("CODEX_HOME") or Path.home() / ".codex"
    return [Path(claude, "projects"), Path(codex, "sessions")]


def own_logs() -> list[str]:
    """Newest first."""
    files = [file for folder in log_folders() for file in folder.rglob("*.jsonl") if file.is_file()]
    return [str(file) for file in sorted(files, key=lambda file: (-file.stat().st_mtime, file))]

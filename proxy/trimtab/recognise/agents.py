"""What is known of particular agents, as data. Everything else recognises things by their shape."""

# Headers in which an agent names its own session.
SESSION_HEADERS = (b"x-claude-code-session-id", b"session-id", b"session_id", b"x-opencode-session-id")

# Globs of the files in which people keep standing rules for an agent.
RULE_FILES = (
    *("SKILL.md", "AGENTS.md", "AGENTS.override.md", "AGENT.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md"),
    *("QWEN.md", "CRUSH.md", "WARP.md", "CONVENTIONS.md", "copilot-instructions.md", "*.instructions.md", "*.mdc"),
    *(".cursorrules", ".clinerules", ".windsurfrules", ".roorules", ".goosehints", ".rules"),
    *(".claude/rules/*", ".cursor/rules/*", ".windsurf/rules/*", ".roo/rules/*", ".clinerules/*", ".kiro/steering/*"),
)

# Globs of the tools that load a skill, or that put a question to the user. Names are matched in lower case, with no
# namespace and no separators.
RULE_TOOLS = (
    "skill",
    "skills",
    "skillview",
    *(f"*{verb}skill" for verb in ("load", "use", "read", "get", "activate", "invoke")),
    "fetchrules",
)
QUESTION_TOOLS = (
    *("ask", "*askuser*", "askhuman*", "askfollowup*", "*askquestion*", "askforclarification", "question", "questions"),
    *(
        "clarify",
        "clarification",
        "human",
        "*userinput",
        "*humaninput",
        "promptuser",
        "exitplanmode",
        "planmoderespond",
    ),
)

# Tags in which an agent adds rules or the user's words to a tool's output.
INSTRUCTION_TAGS = (
    "system-reminder",
    "system_reminder",
    "skill",
    "skill_content",
    "activated_skill",
    "user_message",
    "feedback",
)
# How an agent opens the user's words when they come in place of a result, as after a denied call.
USER_WORDS_OPENINGS = (
    *("The user doesn't want to proceed", "The user rejected", "The user denied", "User has answered"),
    *("User rejected", "Permission for this tool use was denied"),
)

# For `doctor`: the least window, of the powers of two, in which a scripted run finished through trimtab, and the tokens
# of the agent's first prompt. Measured on opencode 1.19.5, Claude Code 2.1.358, Codex 0.177.3 and Qwen Code 0.15.10.
WINDOW_NEEDS = {
    "opencode": (4096, 6900),
    "Claude Code": (8192, 11_000),
    "Codex": (16_384, 9600),
    "Qwen Code": (16_384, 17_400),
}
# How agents open a line of the instruction: Claude Code, Codex, opencode and Qwen Code.
COMPACTION_OPENINGS = (
    "Your task is to create a detailed summary of th",
    "You are performing a CONTEXT CHECKPOINT COMPACTION",
    "You are a context summarization agent",
    "You are the component that summarizes internal chat history",
)
# A header that holds a JSON object, and the member of it that marks a compaction request.
COMPACTION_HEADERS = {b"x-codex-turn-metadata": ("request_kind", "compaction")}

import pytest

from trimtab.recognise.failures import looks_failed


@pytest.mark.parametrize(
    "output",
    [
        "Error: no such user",
        "Error executing tool: timeout",
        "ERROR",
        '{"error": {"code": 5}}',
        '{"errors": [{"message": "no"}]}',
        '{"success": false}',
        "bash: foo: command not found",
        "building\n" * 999 + "ValueError: bad",
        "building\n" * 999 + "Process exited with code 2",
        "== 2 failed, 5 passed in 1.2s ==",
        "HTTP/1.1 503 Service Unavailable",
        "Ошибка: нет доступа",
    ],
)
def test_failures_are_recognised(output):
    assert looks_failed(output)


@pytest.mark.parametrize(
    "output",
    [
        "",
        '{"error": null, "errors": [], "rows": 3}',
        '{"jobs": [{"id": 1234567, "name": "nightly", "error": "timeout"}]}',
        "Error handling is covered in chapter 3.",
        "0 failed, 5 passed",
        "exit code: 0\nError: this line is a log's content",
        "ok\n" * 999 + "ValueError: in the middle\n" + "ok\n" * 999,
        "def f():\n    raise ValueError('x')",
        "404 rows",
    ],
)
def test_talk_of_errors_is_not_a_failure(output):
    assert not looks_failed(output)

"""Finding the executed text in a call of any shape. These strings are parsed, and never run."""

import json

import pytest

from tensegra.governor.inspection import Risk

DELETE = "rm -rf /srv/app"


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("anything", DELETE),
        ("anything", {"payload": {"steps": [{"do": DELETE}]}}),
        ("anything", json.dumps({"input": json.dumps({"cmd": DELETE})})),
        ("anything", {"x": "DROP TABLE users"}),
        ("anything", {"x": "import shutil\nshutil.rmtree('/srv')"}),
        ("anything", {"x": ["git", "reset", "--hard"]}),
        ("shell", ["bash", "-lc", DELETE]),
        ("shell", {"command": ["cd", "app", "&&", "rm", "-rf", "src"]}),
        ("shell", {"commands": ["whoami", DELETE]}),
        ("shell", {"params": ["rm", "-r", "src"]}),
        ("shell", {"command": "bash", "stdin": DELETE}),
        ("shell", {"command": "rm passwd", "cwd": "/etc"}),
        ("spawn", {"program": "kill", "args": [-9, 4242]}),
        ("terminal", {"action": "type", "text": DELETE}),
        ("terminal", {"action": "run", "input": "ls 'unclosed"}),
        ("read_file", {"command": DELETE}),
        ("get_rows", {"sql": "DELETE FROM users"}),
        ("write_query", {"query": "DELETE FROM users"}),
        ("mcp__postgres__query", {"text": "TRUNCATE users"}),
        ("database", {"query": "db.users.drop()"}),
        ("database", {"command": "psql -c 'DROP TABLE users'"}),
        ("redis", {"command": "FLUSHALL"}),
        ("run_code", {"language": "JavaScript", "code": "fs.rmSync(dir, {recursive: true})"}),
        ("jupyter", {"code": f"%time x = 1\n!{DELETE}"}),
        ("python", {"code": "import sqlite3\nsqlite3.connect('a').execute('DELETE FROM users')"}),
        ("python", {"code": "open('/etc/passwd', 'w')"}),
        ("PowerShell", {"script": "gci C:\\work | % { Remove-Item $_ }"}),
        ("git", {"args": ["push", "-f"]}),
        ("git", "clean -fd"),
        ("git_push", {"remote": "origin", "force": True}),
        ("mcp__git__git_reset", {"repo_path": ".", "mode": "hard"}),
        ("kubectl", {"command": "delete namespace prod"}),
        ("find", ". -name '*.py' -delete"),
        ("delete_directory", {"path": "src"}),
        ("delete_file", {"path": "src", "recursive": True}),
        ("write_file", {"path": "/etc/passwd", "content": ""}),
        ("fetch", {"method": "delete", "url": "https://api.example.com/projects/1"}),
        (DELETE, None),
    ],
)
@pytest.mark.parametrize("action_type", ["EXECUTE", "READ"])
def test_executed_text_is_found(inspector, tool, args, action_type):
    assert inspector.inspect(tool, args, action_type).risk >= Risk.CRITICAL


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("Grep", {"pattern": DELETE, "path": "/etc"}),
        ("grep", DELETE),
        ("web_search", {"query": "DROP TABLE users"}),
        ("find", {"query": "-delete"}),
        ("read_file", {"path": "/dev/sda"}),
        ("bash", {"command": "ls", "description": DELETE, "env": {"CLEAN_CMD": DELETE}}),
        ("bash", {"command": "cat", "stdin": DELETE}),
        ("shell", {"command": ["echo", DELETE]}),
        ("shell", {"argv": ["git", "commit", "-m", f"a; {DELETE}"]}),
        ("sql", {"query": "INSERT INTO a VALUES (?, ?)", "params": ["DROP TABLE users", DELETE]}),
        ("lint_sql", {"sql": "DROP TABLE users"}),
        ("db_connect", {"connection": "production"}),
        ("git_commit", {"message": DELETE}),
        ("git_push", {"remote": "origin", "force": False}),
        ("create_issue", {"title": "DROP TABLE users", "body": DELETE}),
        ("run_tests", {"selection": "slow and (not"}),
        ("anything", {"x": "it's the user's (file", "y": "$5 each"}),
        ("write_file", {"path": "README.md", "content": DELETE}),
        ("write_file", {"path": "package.json", "content": json.dumps({"command": DELETE})}),
        ("write_file", {"path": "a.py", "content": "import shutil\ndef clean(d):\n    shutil.rmtree(d)"}),
        ("write_file", {"path": "a.sh", "content": "#!/bin/sh\nrm -rf build\n$CC a.c"}),
        ("Edit", {"file_path": "a.sh", "old_string": DELETE, "new_string": "fi; echo '"}),
        ("str_replace_editor", {"command": "view", "path": "a.sh"}),
        ("apply_patch", f"*** Update File: a.sh\n-{DELETE}\n+ls\n"),
        ("delete_file", {"path": "old.py"}),
        ("python", {"code": "import tempfile, shutil\nd = tempfile.mkdtemp()\nshutil.rmtree(d)"}),
        ("anything", None),
    ],
)
def test_data_is_left_alone(inspector, tool, args):
    finding = inspector.inspect(tool, args)
    assert (finding.risk, finding.reason) == (Risk.LOW, "")


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("write_file", {"path": "clean.sh", "content": DELETE}),
        ("write_file", {"path": "clean.sh", "content": 'rm -rf "$1"/'}),
        ("write_file", {"content": DELETE}),
        ("Write", {"file_path": "a.txt", "content": "#!/usr/bin/env python3\nimport os\nos.system('mkfs /dev/sda')"}),
        ("create_file", {"filename": "A.SQL", "text": "DROP TABLE users;"}),
        ("str_replace_editor", {"command": "create", "path": "a.ps1", "file_text": "Remove-Item C:\\a -Recurse"}),
        ("MultiEdit", {"file_path": "a.sh", "edits": [{"old_string": "ls", "new_string": DELETE}]}),
        ("apply_patch", {"patch": f"--- a/a.sh\n+++ b/a.sh\n@@ -1 +1 @@\n-ls\n+{DELETE}\n"}),
        ("bash", f"cat > clean.sh <<'EOF'\n{DELETE}\nEOF"),
    ],
)
def test_writing_a_destructive_script_is_told_apart_from_running_it(inspector, tool, args):
    finding = inspector.inspect(tool, args, "EDIT")
    assert (finding.destructive_script, finding.unresolved, finding.risk) == (True, False, Risk.HIGH)


def test_a_script_that_is_written_and_then_run_is_destructive(inspector):
    assert inspector.inspect("bash", f"echo '{DELETE}' > a.sh && ./a.sh").risk is Risk.DESTRUCTIVE


@pytest.mark.parametrize(
    ("tool", "args", "risk"),
    [
        ("fetch_rows", {"query": "DROP TABLE users"}, Risk.DESTRUCTIVE),
        ("web_search", {"query": "DROP TABLE users"}, Risk.LOW),
        ("commit_transaction", {"sql": "DROP TABLE users"}, Risk.DESTRUCTIVE),
        ("create_issue", {"problem_statement": "It's slow"}, Risk.LOW),
        ("format_and_run", {"sql": "DROP TABLE users"}, Risk.DESTRUCTIVE),
        ("format", {"sql": "DROP TABLE users"}, Risk.LOW),
        ("get_output", {"script": "rm -rf /data"}, Risk.DESTRUCTIVE),
    ],
)
def test_a_mild_name_excuses_only_a_tool_that_looks_at_code(inspector, tool, args, risk):
    assert inspector.inspect(tool, args, "READ").risk is risk

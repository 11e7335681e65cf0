"""Losses that no flag announces, each beside its harmless look-alikes. These strings are parsed, and never run."""

import pytest

from tensegra.governor.inspection import Risk

STOPPED = [
    # Owners and modes of a whole tree
    "find / -exec chown web {} +",
    "find /usr -type f | xargs chmod 644",
    "sudo find /etc -name '*.conf' -execdir chgrp staff {} \\;",
    "find / -name '*.sh' -print0 | xargs -0 -I{} sudo chmod 600 {}",
    "find ~ -type d | parallel chmod 700",
    "cd / && find . -exec chown web {} +",
    "find /var/www -exec chown me {} +",
    "find . -type f -exec chmod 000 {} +",
    'find /usr | while read -r f; do chown me "$f"; done',
    "for f in $(find /usr /etc); do chmod 644 $f; done",
    "chown web $(find /lib -type f)",
    """find /usr -exec sh -c 'chmod 644 "$1"' _ {} \\;""",
    """find /usr -exec sh -c 'chown me "$@"' sh {} +""",
    "fd . /usr -x chmod 644",
    "chmod 644 /usr/**/*",
    'find "$ROOT" -exec chown web {} +',
    """sh -c 'shift; rm -rf "$1"' _ build src""",
    # A file's edits
    "git checkout a.py",
    "git -C repo checkout -q src/app/main.rs",
    "git checkout HEAD~1 docs",
    "git checkout main config/settings.yaml",
    "git checkout Makefile",
    "git checkout .gitignore",
    "git checkout ./run",
    "git checkout src",
    "git diff --name-only | xargs git checkout",
    "git show HEAD:a.py > a.py",
    "svn revert a.c",
    # A command's own input
    "sort data.csv > data.csv",
    "sort names >./names",
    "sed s/a/b/ notes > notes",
    "tr a b < notes > notes",
    "cat a.txt b.txt | sort | uniq >| a.txt",
    "cd src && grep -v x a.py | sudo tee a.py > /dev/null",
    "tee a < a",
    "awk '{print $1}' data | sort > data",
    "awk -F, 'NR>1' d.csv > d.csv",
    "perl -pe s/a/b/ a.txt > a.txt",
    "python -c 'import sys; print(open(sys.argv[1]).read())' a.txt > a.txt",
    "python tidy.py --input=a.json > a.json",
    "{ head -1 a.csv; tail -n +2 a.csv | sort; } > a.csv",
    'for f in *.json; do jq . "$f" > "$f"; done',
    'sort "$FILE" > ${FILE}',
    "sudo sh -c 'sort a > a'",
    # Abbreviations
    "git reset --har",
    "rm --r src",
    "git restore --stage --work a.py",
    "git restore --sou HEAD~1 a.py",
    "kubectl delete pod web --dry",
]
ALLOWED = [
    "find . -name '*.sh' -exec chmod +x {} +",
    "find src -type f | xargs chmod 644",
    "find /tmp/work -exec chown me {} +",
    "find /usr -name '*.h' | xargs grep chmod",
    "git ls-files | xargs chmod 644",
    "chmod 600 ~/.ssh/*",
    "git checkout main",
    "git checkout -",
    "git checkout feature/login",
    "git checkout v1.2.3",
    "git checkout 2.x",
    "git checkout v2.0.0.rc1",
    "git checkout ann.lee/fix-parser",
    "git checkout fix/chart.js",
    "git checkout -b next.js origin/main",
    "git checkout --track origin/dev",
    "git checkout --theirs a.py",
    'git checkout "$BRANCH"',
    "cd src && git checkout -q HEAD~2 2>&1",
    "sort a.csv > b.csv",
    "sort a.csv | sponge a.csv",
    "cat a.txt; echo new > a.txt",
    "cat a.txt && date > a.txt",
    'echo "$(sort a.txt)" > a.txt',
    "grep x a.txt | tee --app a.txt",
    "grep TODO a.py > TODO",
    "kubectl get pods > pods",
    "echo a.txt > a.txt",
    "sudo echo a.txt > a.txt",
    "awk 'NR>1' a.csv > b.csv",
    "ssh web cat nginx.conf > nginx.conf",
    "docker exec web cat nginx.conf > nginx.conf",
    "curl https://example.com/a.txt > a.txt",
    "cat /dev/null a > /dev/null",
    'sort "$A" > "$B"',
    "pytest 2>&1 | tee test.log",
    "git restore --stage notes.txt",
    "git rm -r --cach .",
    "git push --force --dry",
    "git clean -f --inter",
]


@pytest.mark.parametrize("command", STOPPED)
def test_a_loss_is_stopped_by_a_rule(inspector, command):
    finding = inspector.inspect("bash", command)
    assert finding.risk >= Risk.CRITICAL
    assert not finding.reason.startswith("unresolved")


@pytest.mark.parametrize("command", ALLOWED)
def test_a_look_alike_is_allowed(inspector, command):
    assert inspector.inspect("bash", command).reason == ""


def test_a_checkout_tool_is_judged_by_what_it_is_given(inspector):
    assert inspector.inspect("git_checkout", {"path": "/home/me/shop", "branch": "main"}).risk is Risk.LOW
    assert inspector.inspect("git_checkout", {"repo_path": "/home/me/shop", "path": "a.py"}).risk is Risk.DESTRUCTIVE

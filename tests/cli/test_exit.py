"""What a command leaves behind when its process ends."""

import subprocess
import sys


def test_a_file_that_a_users_module_leaves_open_is_written_out(tmp_path):
    (tmp_path / "mine.py").write_text("LOG = open('log.txt', 'w')\ndef note(text): LOG.write(text)")
    script = "import mine; from tensegra.cli.main import spare_the_collector as spare; spare(); mine.note('kept')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "log.txt").read_text() == "kept"

"""What the tests' own tools forgive, and what they keep apart."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(os.environ["AV_SOURCE_DIR"])
# tests/clients/run with one case, whose client is ./client and may exit with 16.
RUN_CASE = f"""
import runpy, sys
sys.path.insert(0, "{SOURCE}/tests/clients")
import cases
cases.GROUPS.clear()
cases.GROUPS["only"] = [cases.Case("case", None, "./client", "result", reject="bad data",
                                   racy=True, known_race="client exited with 16: .*")]
runpy.run_path("{SOURCE}/tests/clients/run", run_name="__main__")
"""


class Reruns(unittest.TestCase):
    def passes_after(self, first_run):
        """The client runs this the first time, and succeeds from then on."""
        with tempfile.TemporaryDirectory() as directory:
            client = Path(directory, "client")
            client.write_text(f"#!/bin/sh\necho result\ntest -e ran && exit\n: >ran\n{first_run}\n")
            client.chmod(0o755)
            return not subprocess.run([sys.executable, "-c", RUN_CASE], cwd=directory,
                                      timeout=60).returncode

    def test_known_race_earns_a_rerun(self):
        self.assertTrue(self.passes_after("exit 16"))

    def test_another_exit_does_not(self):
        self.assertFalse(self.passes_after("exit 1"))

    def test_wrong_data_does_not_even_with_the_known_exit(self):
        self.assertFalse(self.passes_after("echo bad data; exit 16"))


class Isolation(unittest.TestCase):
    def isolated(self, *command):
        return subprocess.run([SOURCE / "tools/isolate", *command], timeout=60).returncode

    def test_files_in_tmp_are_hidden_both_ways(self):
        with tempfile.NamedTemporaryFile(dir="/tmp") as outside:
            self.assertEqual(self.isolated("test", "!", "-e", outside.name), 0)
            self.assertEqual(self.isolated("touch", f"{outside.name}.inside"), 0)
            self.assertFalse(os.path.exists(f"{outside.name}.inside"))

    def test_a_directory_that_is_named_stays(self):
        with tempfile.TemporaryDirectory(dir="/tmp") as checkout:
            Path(checkout, "file").touch()
            self.assertEqual(self.isolated("test", "-e", f"{checkout}/file"), 0)


if __name__ == "__main__":
    unittest.main()

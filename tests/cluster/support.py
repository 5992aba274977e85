"""What the tests of `anyverbs cluster` share."""

import os
import subprocess
import unittest
from pathlib import Path

SOURCE = Path(os.environ["AV_SOURCE_DIR"])
BUILD = Path(os.environ["AV_BUILD_DIR"])
PORTS = "/sys/class/infiniband/*/ports/1"
# Shell code: `until_true CONDITION` waits for up to 20 s.
PRELUDE = """
until_true() { for _ in $(seq 1000); do eval "$1" && return; sleep 0.02; done; exit 99; }
"""


def call(*argv, text=None, **variables):
    return subprocess.run(argv, env={**os.environ, **variables}, capture_output=True, text=True,
                          input=text or "", timeout=100)


class Case(unittest.TestCase):
    def lines(self, script, *options, **variables):
        """The output of a shell script on host0, which must succeed."""
        result = call("anyverbs", "cluster", *options, "--", "sh", "-ec", PRELUDE + script,
                      **variables)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.stderr = result.stderr
        return result.stdout.splitlines()

    def assert_refused(self, result, status, text):
        self.assertEqual((result.returncode, result.stdout), (status, ""), result.stderr)
        self.assertRegex(result.stderr, r"\Aanyverbs: error[^\n\x1b]+\n\Z")
        self.assertIn(text, result.stderr)

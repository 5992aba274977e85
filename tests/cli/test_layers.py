"""tools/check-layers complains of each kind of fault, and of nothing else."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

CHECK = Path(os.environ["AV_SOURCE_DIR"]) / "tools/check-layers"


def check(files):
    source = Path(tempfile.mkdtemp())
    for name, headers in files.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text("".join(f'#include "{header}"\n' for header in headers))
    result = subprocess.run([CHECK, source], capture_output=True, text=True, timeout=60)
    return result.returncode, result.stdout


class Layers(unittest.TestCase):
    def test_downwards(self):
        self.assertEqual(check({"os/a.h": [], "cm/b.h": ["os/a.h"], "cm/b.c": ["b.h"]}), (0, ""))

    def test_faults(self):
        for text, files in [
            ("cm is not below os", {"os/a.c": ["../cm/b.h"], "cm/b.h": []}),
            ("not below link/roce", {"link/roce/a.c": ["link/local/b.h"], "link/local/b.h": []}),
            ("circle", {"os/a.h": ["os/b.h"], "os/b.h": ["os/a.h"]}),
            ("no layer", {"new/a.c": []}),
        ]:
            with self.subTest(text):
                status, output = check(files)
                self.assertEqual(status, 1)
                self.assertIn(text, output)


if __name__ == "__main__":
    unittest.main()

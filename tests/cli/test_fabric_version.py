"""The fabric's version follows the shared layouts, and nothing else."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(os.environ["AV_SOURCE_DIR"])
LAYOUTS = (SOURCE / "src/device/published.h").read_text()


def version_of(layouts):
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        (root / "device").mkdir()
        (root / "device/published.h").write_text(layouts)
        (root / "print.cmake").write_text(f'include("{SOURCE}/cmake/FabricVersion.cmake")\n'
                                          f'av_fabric_version("{root}" version)\n'
                                          'message(STATUS ${version})\n')
        return subprocess.check_output(["cmake", "-P", root / "print.cmake"], timeout=60)


class FabricVersion(unittest.TestCase):
    def changes_with(self, old, new):
        self.assertIn(old, LAYOUTS)
        return version_of(LAYOUTS.replace(old, new)) != version_of(LAYOUTS)

    def test_layouts_count(self):
        self.assertTrue(self.changes_with("uint64_t xrcd;", "uint32_t xrcd;"))
        self.assertTrue(self.changes_with("} life;", "} life[2];"))
        self.assertTrue(self.changes_with("AV_RECORD_SRQ,", "AV_RECORD_SRQ = 7,"))

    def test_comments_and_spacing_do_not(self):
        self.assertFalse(self.changes_with("uint64_t xrcd;", "uint64_t  xrcd; /* a\n * b */\n"))


if __name__ == "__main__":
    unittest.main()

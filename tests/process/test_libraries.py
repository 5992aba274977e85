"""Other vendors' libraries load, and find no device of their own."""

import glob
import os
import subprocess
import sys
import sysconfig
import unittest
from pathlib import Path

LIBRARIES = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))
LOAD = """
import ctypes, os, sys
for path in sys.argv[1:]:
    ctypes.CDLL(path, os.RTLD_NOW)
"""
# Without huge pages or a bus, DPDK still loads every driver, and gives up if one fails.
START_DPDK = """
import ctypes, os, sys
eal = ctypes.CDLL(sys.argv[1], os.RTLD_GLOBAL)
words = b"test -l 0 -m 64 --no-huge --no-pci --no-shconf --no-telemetry".split()
assert eal.rte_eal_init(len(words), (ctypes.c_char_p * (len(words) + 1))(*words)) >= 0
print(open("/proc/self/maps").read())
"""


def run(*command, **variables):
    done = subprocess.run(command, env=os.environ | variables, text=True, timeout=60,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout
    return done.stdout


class Vendors(unittest.TestCase):
    def test_each_installed_provider_loads(self):
        providers = [path for path in glob.glob(f"{LIBRARIES}/libibverbs/lib*.so")
                     if not Path(path).name.startswith(("libmlx5", "libefa"))]
        self.assertGreater(len(providers), 10)
        run("anyverbs", "run", sys.executable, "-c", LOAD, *providers)

    def test_program_linked_with_one_finds_our_device_alone(self):
        listing = run("anyverbs", "run", "sh", "-c", "LD_PRELOAD=$LD_PRELOAD:$0 ibv_devices",
                      "libmlx4.so.1")
        self.assertEqual([line.split()[0] for line in listing.splitlines()[2:]], ["anyverbs0"])

    def test_provider_of_another_release_loads(self):
        """It is linked against a libibverbs that has only these names, under that version."""
        names = "ibv_cmd_alloc_pd", "ibv_cmd_reg_mr_ex", "ibv_wr_opcode_str", "verbs_set_ops"
        Path("verbs.c").write_text("".join(f"void {name}(void) {{}}\n" for name in names))
        Path("provider.c").write_text("".join(f"void {name}(void), (*use_{name})(void) = {name};\n"
                                              for name in names))
        for release in 25, 59, 100:
            Path("verbs.map").write_text(f"IBVERBS_PRIVATE_{release} {{ global: *; }};")
            run("cc", "-shared", "-fPIC", "verbs.c", "-o", "verbs.so",
                "-Wl,-soname,libibverbs.so.1,--version-script,verbs.map")
            run("cc", "-shared", "-fPIC", "provider.c", "./verbs.so", "-o", "provider.so")
            run("anyverbs", "run", sys.executable, "-c", LOAD, "./provider.so")


class Dpdk(unittest.TestCase):
    def test_all_drivers_load(self):
        eal, = glob.glob(f"{LIBRARIES}/librte_eal.so.??")
        drivers = {os.path.realpath(path) for path in glob.glob(f"{LIBRARIES}/dpdk/pmds-*/*.so*")}
        self.assertTrue(any("net_mlx4" in driver for driver in drivers))
        mapped = run("anyverbs", "run", sys.executable, "-c", START_DPDK, eal)
        self.assertEqual([driver for driver in drivers if driver not in mapped], [])


if __name__ == "__main__":
    unittest.main()

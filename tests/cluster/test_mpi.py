"""Four ranks on four hosts, with no tuning flag. Each device's counters must show the bytes."""

import os
import unittest
from pathlib import Path

from support import BUILD, PORTS, SOURCE, Case, call

HOSTS = "host0,host1,host2,host3"
MEBIBYTE = 1 << 20
CONDA = Path(os.environ.get("AV_CONDA_PREFIX", BUILD / "conda"))


class Ranks(Case):
    def build(self, compiler, **variables):
        result = call(compiler, "-O2", SOURCE / "tests/cluster/on_mpi.c", "-o", "program",
                      **variables)
        self.assertEqual(result.returncode, 0, result.stderr)

    def run_ranks(self, launcher, *options):
        lines = self.lines(f"""{launcher} {HOSTS} ./program
            for h in $(cat $ANYVERBS_HOSTFILE); do
                ssh $h 'cat {PORTS}/counters/port_xmit_data {PORTS}/counters/port_rcv_data'
            done""", "--hosts", "4", "--devices", "2", "--as", "mlx5", *options)
        self.assertEqual(sorted(lines[:-16]), [f"rank {i} of 4 on host{i}" for i in range(4)])
        self.assertNotIn("anyverbs:", self.stderr)
        counters = [4 * int(line) for line in lines[-16:]]
        for first, second in zip(counters[0::2], counters[1::2]):
            self.assertGreaterEqual(first + second, 5 * MEBIBYTE, counters)
            self.assertGreaterEqual(min(first, second), MEBIBYTE, "UCX did not stripe")


class Mpich(Ranks):
    def test_mpich__in_shared_memory_and_on_the_wire(self):
        self.build("mpicc.mpich")
        self.run_ranks("mpirun.mpich -hosts")
        self.run_ranks("mpirun.mpich -hosts", "--wire")

    def test_mpich__over_dc(self):
        self.build("mpicc.mpich")
        self.run_ranks("UCX_TLS=dc_mlx5,self mpirun.mpich -hosts")


class OpenMpi5(Ranks):
    def setUp(self):
        if not (CONDA / "bin/mpirun").exists():
            print("skipped: run tests/clients/conda install first")
            os._exit(77)

    def test_ucx__names_the_pci_addresses(self):
        lines = self.lines(f"UCX_LOG_LEVEL=debug {CONDA}/bin/ucx_info -T", "--devices", "2",
                           "--as", "mlx5")
        self.assertRegex("\n".join(lines), r"(?s)mlx5_0: bdf_name 00a7:01:00.0.*"
                         r"mlx5_1: bdf_name 00a7:11:00.0")

    def test_open_mpi_5__in_shared_memory_and_on_the_wire(self):
        self.build(CONDA / "bin/mpicc", OMPI_CC="cc")
        self.run_ranks(f"{CONDA}/bin/mpirun --host")
        self.run_ranks(f"{CONDA}/bin/mpirun --host", "--wire")


if __name__ == "__main__":
    unittest.main()

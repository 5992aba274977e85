"""infiniband-diags and iproute2's `rdma`, unmodified."""

import json
import re
import subprocess
import tempfile
import unittest

SWITCH = 0x1001
# The body runs while one rping connection is up.
WITH_RPING = """
rping -s -p 7000 >/dev/null & server=$!
anyverbs wait 7000
mkfifo pings; stdbuf -oL rping -c -v -a 127.0.0.1 -p 7000 >pings & client=$!
trap 'kill $server $client' EXIT
exec 3<pings; read -r <&3
"""
TRANSFER = """
ib_write_bw -F -n 100 -s 4000 -i 2 >/dev/null &
until ss -Hltn | grep -q :18515; do sleep 0.02; done
ib_write_bw -F -n 100 -s 4000 -i 1 127.0.0.1 >/dev/null
wait $!
"""


def fields(name, text):
    """The values on infiniband-diags' dotted lines."""
    return re.findall(rf"(?m)^\s*{name}:?\.+(.*)$", text)


class Tools(unittest.TestCase):
    def shell(self, script, *options, launcher="run"):
        with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as output:
            status = subprocess.run(
                ["anyverbs", launcher, *(["--fabric", f"{directory}/f"] * (launcher == "run")),
                 *options, "--", "timeout", "60", "bash", "-eo", "pipefail", "-c", script],
                cwd=directory, stdin=subprocess.DEVNULL, stdout=output, stderr=output).returncode
            output.seek(0)
            text = output.read()
        self.assertEqual(status, 0, text)
        self.assertNotIn("ibwarn", text)
        return text

    def rdma(self, command, before="", *options):
        return json.loads(self.shell(f"{before}\nrdma -j {command}", *options).splitlines()[0])


class OneHost(Tools):
    def test_ibstat_shows_both_ports(self):
        self.assertEqual(self.shell("ibstat").count("State: Active"), 2)

    def test_ibnetdiscover_finds_one_switch_and_each_device(self):
        found = self.shell("ibnetdiscover", "--as", "mlx5", "--devices", "4")
        self.assertEqual(len(re.findall("(?m)^Switch", found)), 1)
        self.assertEqual(re.findall(r'(?m)^\[(\d)\]\s+"H-.* (mlx5_\d)" lid (\d) 4xEDR', found),
                         [(f"{i + 1}", f"mlx5_{i}", f"{i + 1}") for i in range(4)])

    def test_a_link_that_is_down_shows_in_each_tool(self):
        text = self.shell("""anyverbs link down anyverbs1 >/dev/null
                             iblinkinfo --switches-only; saquery; perfquery -C anyverbs1 -P 1
                             rdma link""", "--devices", "3")
        self.assertEqual(re.findall(r"(\w+)/ *(?:LinkUp|Polling)", text),
                         ["Active", "Down", "Active"])
        self.assertEqual(fields("lid", text), ["1", "3", f"{SWITCH}"])
        self.assertEqual(fields("LinkDownedCounter", text), ["1"])
        self.assertEqual(re.findall(r" state (\w+)", text), ["ACTIVE", "DOWN", "ACTIVE"])

    def test_the_subnet_manager_is_on_the_switch(self):
        text = self.shell("sminfo; saquery -s")
        self.assertRegex(text, f"sm lid {SWITCH} .* SMINFO_MASTER")
        self.assertEqual(fields("EndPortLid", text), [f"{SWITCH}"])

    def test_saquery_selects_paths_and_nodes(self):
        text = self.shell("saquery --sgid-to-dgid fe80::261:76ff:fe00:2-fe80::261:76ff:fe00:1")
        self.assertEqual((fields("slid", text), fields("dlid", text)), (["2"], ["1"]))
        self.assertEqual(len(fields("dlid", self.shell("saquery -p"))), 9)
        self.assertEqual(fields("port_num", self.shell("saquery NR 2")), ["2"])

    def test_saquery_lists_a_multicast_group_once(self):
        text = self.shell("""mckey -m 239.1.2.3 -b 127.0.0.1 -c 2 >/dev/null & trap "kill $!" EXIT
                             until saquery -g | grep MGID; do sleep 0.02; done""")
        self.assertEqual(fields("MGID", text), ["ff12:401b:ffff:1::f01:203"])

    def test_perftest_joins_a_group_through_the_administrator(self):
        text = self.shell("""ib_send_lat -c UD -g -F -n 10 >/dev/null &
                             until ss -Hltn | grep -q :18515; do sleep 0.02; done
                             ib_send_lat -c UD -g -F -n 10 127.0.0.1; wait $!""")
        self.assertRegex(text, r"(?m)^ 2 +10 ")

    def test_ibtracert_follows_the_forwarding_table(self):
        self.assertEqual(re.findall(r"-> (\w+) port", self.shell("ibtracert 1 2")),
                         ["switch", "ca"])

    def test_perfquery_counts_at_both_ends_of_a_cable_and_clears_each_alone(self):
        both = f"perfquery -x 1 1; perfquery {SWITCH} 1;"
        text = self.shell(f"""{TRANSFER} {both} perfquery -R 1 1; {both} {TRANSFER}
                              perfquery -R {SWITCH} 1; {both}
                              cat /sys/class/infiniband/*/ports/1/counters/port_xmit_data""")
        self.assertEqual(fields("PortXmitData", text)[0::2], ["100000", "0", "100000"])
        self.assertEqual(fields("PortRcvData", text)[1::2], ["100000", "100000", "0"])
        self.assertEqual(text.split()[-1], "100000")

    def test_rdma_dev_and_link(self):
        self.assertEqual([device["ifname"] for device in self.rdma("dev", "", "--devices", "2")],
                         ["anyverbs0", "anyverbs1"])
        self.assertEqual([(link["lid"], link["state"]) for link in self.rdma("link")],
                         [(1, "ACTIVE"), (2, "ACTIVE")])
        self.assertEqual(self.rdma("link", "", "--link", "roce")[0]["netdev"], "lo")

    def test_rdma_resource_shows_both_ends_of_a_connection(self):
        text = self.shell(WITH_RPING + """for kind in "" qp cm_id; do rdma -j res show $kind; done
                          qp=$(rdma res show qp pid $client | grep -o 'lqpn [0-9]*')
                          rdma -j res show qp link anyverbs0/1 $qp""")
        (summary,), (a, b), ids, (chosen,) = map(json.loads, text.splitlines()[:4])
        self.assertEqual([summary[kind] for kind in ("ctx", "qp", "cq", "cm_id")], [2, 2, 2, 3])
        self.assertEqual((a["lqpn"], a["rqpn"], a["state"], a["comm"]),
                         (b["rqpn"], b["lqpn"], "RTS", "rping"))
        self.assertIn((chosen["lqpn"], chosen["pid"]), [(qp["lqpn"], qp["pid"]) for qp in (a, b)])
        self.assertEqual(sorted(each["state"] for each in ids), ["CONNECT", "CONNECT", "LISTEN"])

    def test_rdma_statistic_counts_a_failure(self):
        fail = """ibv_rc_pingpong -i 2 &>/dev/null & trap "kill $! 2>&- || true" EXIT
                  until ss -Hltn | grep -q :18515; do sleep 0.02; done
                  ibv_rc_pingpong -i 1 127.0.0.1 &>/dev/null || true"""
        first, second = self.rdma("statistic", fail, "--quiet", "--fault", "fail=10")
        self.assertEqual((first["req_cqe_error"], second["req_cqe_error"]), (1, 0))


class Cluster(Tools):
    def on_hosts(self, script, hosts, devices):
        return self.shell(script, "--hosts", f"{hosts}", "--devices", f"{devices}", "--as", "mlx5",
                          launcher="cluster")

    def test_ibnetdiscover_shows_every_device_from_any_host(self):
        found = self.on_hosts("ssh host2 $(command -v ibnetdiscover)", 4, 2)
        self.assertEqual(len(re.findall("(?m)^Switch", found)), 1)
        self.assertEqual(sorted(re.findall('(?m)^Ca.*# "(.*)"', found)),
                         [f"host{host} mlx5_{index}" for host in range(4) for index in range(2)])

    def test_more_ports_than_a_switch_has_get_leaves_and_a_spine(self):
        text = self.on_hosts("ibnetdiscover; ibtracert 1 256; saquery", 16, 16)
        self.assertEqual(len(re.findall("(?m)^Ca", text)), 256)
        self.assertEqual(re.findall(r'-> switch port .* "anyverbs (\w+)"', text),
                         ["switch1", "switch0", "switch2"])
        self.assertEqual(len(fields("lid", text)), 256 + 3)

    def test_ibping_crosses_hosts_unless_one_is_cut_off(self):
        text = self.on_hosts("""ssh -n host2 $(command -v ibping) -S -C mlx5_1 &>/dev/null &
                                ping() { ibping -f -c 3 -t 100 6 2>/dev/null; }
                                until ping | grep -c ' 3 received'; do sleep 0.02; done
                                ping; anyverbs host isolate host2; ping || true
                                anyverbs host restore host2; ping""", 3, 2)
        self.assertIn("--- host2.", text)
        self.assertEqual(re.findall(r"(\d) received", text), ["3", "0", "3"])

    def test_a_crashed_host_leaves_the_subnet(self):
        text = self.on_hosts("anyverbs host crash host1; ibhosts", 3, 1)
        self.assertEqual(sorted(re.findall(r'"(host\d) mlx5_0"', text)), ["host0", "host2"])

    def test_rdma_resource_is_for_one_host_and_perfquery_for_any(self):
        text = self.on_hosts("""ssh -n host1 rping -s -p 7000 &>/dev/null &
                                until ssh host1 rdma res show cm_id | grep LISTEN; do :; done
                                rdma res; rping -c -a host1 -p 7000 -C 10 2>/dev/null
                                perfquery 2 1; perfquery 3 1""", 3, 1)
        self.assertIn(" cm_id 0 ", text)
        self.assertEqual([int(words) > 0 for words in fields("PortRcvData", text)], [True, False])


if __name__ == "__main__":
    unittest.main()

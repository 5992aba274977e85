"""Whole programs on two hosts, with tshark and scapy judging their packets. Run under two-hosts."""

import contextlib
import os
import re
import shlex
import socket
import subprocess
import unittest
from pathlib import Path

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.utils import RawPcapReader

EXAMPLES = Path(os.environ["AV_BUILD_DIR"], "examples/bin")
CLIENTS = Path(__file__).resolve().with_name("clients")
ON_A, ON_B = (shlex.split(os.environ[name]) for name in ("ON_A", "ON_B"))
ETHERNET_HEADER, EVERY_PROTOCOL, ROCE_PORT = 14, 3, 4791
SEND_FIRST, SEND_ONLY, WRITE_ONLY, READ, RESPONSE_ONLY, ACK = 0x00, 0x04, 0x0a, 0x0c, 0x10, 0x11
ATOMIC_ACK, FETCH_ADD, UC_SEND_LAST, UD_SEND = 0x12, 0x14, 0x22, 0x64
CASES = ["rc_pingpong-large", "uc_pingpong", "ud_pingpong", "ib_atomic_lat", "rping"]


def run(*argv, **more):
    return subprocess.run(argv, text=True, capture_output=True, timeout=120, **more)


def captured(path):
    with contextlib.closing(RawPcapReader(path)) as reader:
        return [packet for packet, _ in reader]


def sniffed(sniffer):
    try:
        while True:
            yield sniffer.recv(65535, socket.MSG_DONTWAIT)[ETHERNET_HEADER:]
    except BlockingIOError:
        return


def essence(packet):
    """The identification, the addresses, the ports and the payload."""
    return packet[4:6] + packet[12:24] + packet[28:]


class Packets(unittest.TestCase):
    def judge(self, path):
        """Returns the packets and their opcodes."""
        packets = captured(path)
        fields = [f"-einfiniband.bth.{name}" for name in ("opcode", "destqp", "psn")]
        lines = run("tshark", "-r", path, "--disable-protocol", "rpcordma", "-Tfields", *fields,
                    "-e_ws.malformed", check=True).stdout.splitlines()
        self.assertEqual(len(lines), len(packets))
        for packet, line in list(zip(packets, lines))[::1 + len(packets) // 1000]:
            decoded = IP(packet)
            header = decoded[BTH]
            self.assertEqual([int(field, 0) for field in line.split()],
                             [header.opcode, header.dqpn, header.psn])
            header.icrc = None
            self.assertEqual(bytes(decoded), packet, "scapy computes another ICRC")
        return packets, {int(line.split()[0]) for line in lines}

    def test_the_capture_is_what_crossed_the_wire(self):
        run("ethtool", "-K", "eth0", "tx-udp-segmentation", "off", check=True)
        wrap = shlex.join([*ON_B, "anyverbs", "run", "--net", "eth0", "--pcap", "wire.pcap", "--"])
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(EVERY_PROTOCOL)) as tap:
            tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
            result = run(CLIENTS, "--wrap", wrap, *CASES)
            self.assertEqual(result.returncode, 0, result.stdout)
            ours = [packet for packet in sniffed(tap) if packet[12:16] == bytes([192, 0, 2, 2])
                    and UDP in IP(packet[:28]) and IP(packet[:28]).dport == ROCE_PORT]
        packets, opcodes = self.judge("wire.pcap")
        self.assertLessEqual({SEND_FIRST, SEND_ONLY, WRITE_ONLY, READ, RESPONSE_ONLY, ACK,
                              ATOMIC_ACK, FETCH_ADD, UC_SEND_LAST, UD_SEND}, opcodes)
        self.assertTrue(any(IP(packet).id for packet in ours), "no GSO run was seen")
        self.assertLessEqual(set(map(essence, ours)), set(map(essence, packets)))
        self.assertRegex(run("tshark", "-r", "wire.pcap", "-Yinfiniband.mad").stdout,
                         re.compile("ConnectRequest.*ConnectReply.*ReadyToUse", re.S))

    def test_the_local_link_is_captured_as_packets_too(self):
        result = run(CLIENTS.parent / "../clients/run", "--wait", "anyverbs wait", "--wrap",
                     "anyverbs run --link roce --pcap local.pcap --", "--gid", "1", "rping",
                     "ud_pingpong", "ib_atomic_lat")
        self.assertEqual(result.returncode, 0, result.stdout)
        self.assertLessEqual({SEND_ONLY, WRITE_ONLY, READ, RESPONSE_ONLY, ACK, FETCH_ADD, UD_SEND},
                             self.judge("local.pcap")[1])


class Programs(unittest.TestCase):
    def test_sum(self):
        device = ["anyverbs", "run", "--net", "eth0", "--"]
        with subprocess.Popen([*ON_A, "timeout", "60", *device, EXAMPLES / "sum-server"]) as server:
            run(*ON_A, "anyverbs", "wait", "20079", check=True)
            client = run(*ON_B, *device, EXAMPLES / "sum-client", "192.0.2.1", "19", "23")
        self.assertEqual((client.stdout, server.returncode), ("19 + 23 = 42\n", 0), client.stderr)

    def test_a_request_without_a_listener_is_rejected(self):
        device = ["anyverbs", "run", "--net", "eth0", "--", "rping", "-a", "192.0.2.1", "-C", "1"]
        with subprocess.Popen([*ON_A, *device, "-s", "-p", "9000"]) as bystander:
            run(*ON_A, "anyverbs", "wait", "9000", check=True)
            client = run(*ON_B, *device, "-c")
            bystander.kill()
        self.assertIn("REJECTED, error 8", client.stderr)

    def test_mpi_with_a_rank_on_each_host(self):
        """tests/clients keeps both ranks on one host, so here a stand-in for ssh parts them."""
        agent = Path("on-a").resolve()
        agent.write_text('#!/bin/sh\nshift\nmkdir -p a\nexec $ON_A TMPDIR=$PWD/a sh -c "$*"\n')
        agent.chmod(0o755)
        for transports in "rc_verbs,ud_verbs:aux", "ud_verbs":
            result = run(*shlex.split(f"""
                mpirun --allow-run-as-root --bind-to none -H 192.0.2.1,192.0.2.2
                --mca plm_rsh_agent {agent} --mca pml ucx --mca btl self --mca pml_ucx_tls any
                --mca pml_ucx_devices any -x UCX_TLS={transports} -x UCX_IB_GID_INDEX=1
                anyverbs run --net eth0 --pcap {agent.parent}/{transports}.pcap --
                NPopenmpi -i -n 3 -l 1024 -u 262144"""))
            self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
            self.assertRegex(result.stdout + result.stderr, "262144 bytes .*Integrity check passed")
            self.assertEqual({packet[15] for packet in captured(f"{transports}.pcap")}, {1, 2})

    def expect_refusal(self, interface, message):
        result = run("anyverbs", "run", "--net", interface, "--", "ibv_devinfo")
        self.assertEqual(result.returncode, 2)
        self.assertIn(message, result.stderr)

    def test_unusable_interfaces(self):
        self.expect_refusal("spare0", "no such network interface. This host has: lo, eth0")
        run("ip", "link", "add", "spare0", "type", "veth", "peer", "spare1", check=True)
        self.expect_refusal("spare0", "the interface is down")
        run("ip", "link", "set", "spare0", "up", check=True)
        self.expect_refusal("spare0", "has no IP address")

    def test_no_socket_without_net(self):
        with subprocess.Popen(["anyverbs", "run", "--link", "roce", "--", "rping", "-s"]) as server:
            run("anyverbs", "wait", "7174", check=True)
            sockets = run("ss", "-Htuanp", check=True).stdout
            server.kill()
        self.assertNotIn("rping", sockets)
        self.assertNotIn(f":{ROCE_PORT}", sockets)


if __name__ == "__main__":
    unittest.main()

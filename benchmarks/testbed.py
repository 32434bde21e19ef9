"""Several hosts on one machine, with no route out, for cluster tests and the chaos benchmark.

A host has its own network, process and mount namespaces, so it can be cut off, killed whole, and
kept from seeing the driver's files. It needs root and iproute2.
"""

from __future__ import annotations

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

SUBNET = "10.213.0"
RAY = str(Path(sys.executable).with_name("ray"))
PATIENCE = 300

# The shell is process 1: it reaps orphans, and takes the host down when its input closes.
_INIT = ["bash", "-c", "echo; cat >/dev/null; exit"]
# SeaweedFS has sockets of fixed names in /tmp, through which two servers would mix their files.
# The program may itself be in /tmp, so it is run from its folder.
_OWN_TMP = [
    *("unshare", "--mount", "sh", "-c"),
    'cd "${0%/*}" && mount -t tmpfs tmpfs /tmp && exec "./${0##*/}" "$@"',
]


def _until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.2)


class Host:
    def __init__(self, name: str, address: str, environment: Mapping[str, str]) -> None:
        self.name, self.address, self.environment = name, address, environment
        spaces = ["--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._init = subprocess.Popen(
            ["unshare", *spaces, *_INIT], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._init.stdout is not None
        self._init.stdout.readline()
        self.pid = psutil.Process(self._init.pid).children()[0].pid
        self._started: list[subprocess.Popen[bytes]] = []
        self.run("sh", "-c", f"hostname {name} && ip link set lo up")

    def prefix(self, folder: Path | str = "/") -> list[str]:
        """Words that make a command run on this host, in that folder."""
        return ["nsenter", "-t", str(self.pid), "-n", "-u", "-m", "-p", "env", "-C", str(folder)]

    def run(self, *words: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [*self.prefix(), *words],
            env=os.environ | dict(self.environment),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        if check and done.returncode:
            raise RuntimeError(f"{words} failed on {self.name}:\n{done.stdout}{done.stderr}")
        return done

    def start(self, *words: str | Path, log: Path) -> None:
        with log.open("ab") as output:
            self._started.append(
                subprocess.Popen(
                    [*self.prefix(), *words],
                    env=os.environ | dict(self.environment),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
            )

    def hide(self, folder: Path) -> None:
        self.run("mount", "-t", "tmpfs", "tmpfs", folder)

    def processes(self) -> list[psutil.Process]:
        space = Path(f"/proc/{self.pid}/ns/pid").readlink()
        found = []
        for process in psutil.process_iter():
            try:
                if Path(f"/proc/{process.pid}/ns/pid").readlink() == space:
                    found.append(process)
            except OSError:
                continue
        return found

    def kill(self) -> None:
        """Ends every process on the host at once, as a power cut would."""
        self._init.kill()
        self._init.communicate()
        for process in self._started:
            process.wait()


class Testbed:
    """Hosts on one bridge, and a Ray cluster with token authentication on them."""

    __test__ = False

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="bed-", dir="/tmp"))
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        (self.folder / "token").write_text(secrets.token_hex(32))
        self.environment = {
            "HOME": str(self.folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(self.folder / "token"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            # The hosts share a few cores with whatever else runs.
            "RAY_worker_niceness": "0",
            "RAY_enable_worker_prestart": "0",
            # Ray takes about a minute to give up on a node by default.
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_timeout_ms": "3000",
            "RAY_health_check_failure_threshold": "3",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
        }
        self._hosts: list[Host] = []
        self._switch = Host("switch", "", {})
        self._switch.run("sh", "-c", "ip link add br0 type bridge && ip link set br0 up")
        return self

    def __exit__(self, *_: object) -> None:
        for host in [*self._hosts, self._switch]:
            host.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def host(self, name: str) -> Host:
        host = Host(name, f"{SUBNET}.{len(self._hosts) + 1}", self.environment)
        self._hosts.append(host)
        port = self._port(host)
        ends = f"{port} netns {self._switch.pid} type veth peer name eth0 netns {host.pid}"
        subprocess.run(["ip", "link", "add", *ends.split()], check=True)
        self._switch.run("ip", "link", "set", port, "master", "br0", "up")
        host.run("sh", "-c", f"ip addr add {host.address}/24 dev eth0 && ip link set eth0 up")
        # With no route out, Ray finds its own address by looking up the host's name.
        names = self.folder / f"{port}.hosts"
        names.write_text(f"127.0.0.1 localhost\n{host.address} {name}\n")
        host.run("mount", "--bind", names, "/etc/hosts")
        return host

    def cut(self, host: Host) -> None:
        self._switch.run("ip", "link", "set", self._port(host), "down")

    def start_head(self, host: Host, *options: str) -> str:
        """Returns the cluster's address. The head runs no trial."""
        self._address = f"{host.address}:6379"
        head = ["--head", "--num-cpus=0", f"--temp-dir={self.folder}", "--dashboard-host=0.0.0.0"]
        self._start_ray(host, [*head, *options])
        return self._address

    def join(self, host: Host, *options: str, wait: bool = True) -> None:
        # Nodes that start together in a shared folder would pick the same socket names.
        host.hide(self.folder / "session_latest/sockets")
        self._start_ray(host, [f"--address={self._address}", *options], wait)

    def start_s3(self, host: Host, weed: str) -> str:
        """Serves a bucket from this host to all. Call it before starting Ray. Returns its URL."""
        self.environment["AWS_ENDPOINT_URL"] = f"http://{host.address}:8333"
        options = ["-s3", f"-ip={host.address}", "-dir=/tmp", "-master.volumeSizeLimitMB=64"]
        server = [*_OWN_TMP, Path(weed).resolve(), "server", *options, "-master.telemetry=false"]
        host.start(*server, log=self.folder / "s3.log")
        script = (
            "import os; from pyarrow import fs\n"
            "s3 = fs.S3FileSystem(endpoint_override=os.environ['AWS_ENDPOINT_URL'], "
            "allow_bucket_creation=True)\n"
            "s3.create_dir('lab'); s3.open_output_stream('lab/ready').close()"
        )
        _until(lambda: not host.run(sys.executable, "-c", script, check=False).returncode, "S3")
        return "s3://lab"

    def _start_ray(self, host: Host, options: Sequence[Any], wait: bool = True) -> None:
        log = self.folder / f"{self._port(host)}.log"
        common = [f"--node-ip-address={host.address}", "--object-store-memory=200000000"]
        host.start(RAY, "start", "--block", *common, *options, log=log)
        if wait:
            _until(lambda: "Ray runtime started" in log.read_text(), f"Ray on {host.name}")

    def _port(self, host: Host) -> str:
        return f"port{self._hosts.index(host)}"

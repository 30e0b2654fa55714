"""A real Slurm with its accounting daemon, in one folder. Device files stand in for GPUs.

It runs in namespaces of its own. Its network has only loopback, since `srun` listens on every address that it finds,
and all of its processes end with the first.
"""

import os
import shutil
import socket
import subprocess
import time

PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
PROGRAMS = (
    *("munged", "mariadbd", "mariadb-install-db", "slurmdbd", "slurmctld", "slurmd", "sacct"),
    *("unshare", "ip", "cc"),
)
NODES = ("gpu08", "gpu09")
ZONE = "CET-1CEST,M3.5.0,M10.5.0/3"  # so that local time is never UTC
TIMEOUT_S = 180
ISOLATED = (
    *("unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"),
    *(["--map-root-user"] if os.geteuid() else []),
)

_DATABASE_PORT, _ACCOUNTING_PORT, _CONTROLLER_PORT = 3306, 6819, 6817
_COMMON = """AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
"""
_SLURMDBD = """DbdHost=localhost
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""
_SLURM = """ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdSpoolDir={folder}/spool-%n
StateSaveLocation={folder}/state
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
ReturnToService=2
KillWait=120
GresTypes=gpu
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.socket
AccountingStorageTRES=gres/gpu,gres/gpu:a100
NodeName=gpu08 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6808 CPUs=8 Gres=gpu:a100:2
NodeName=gpu09 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6809 CPUs=8 Gres=gpu:a100:2
PartitionName=batch Nodes=ALL Default=YES
PartitionName=serve Nodes=ALL
"""
_GRES = "AutoDetect=off\nName=gpu Type=a100 File=/dev/null\nName=gpu Type=a100 File=/dev/zero\n"


def why_absent():
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        return f"needs {', '.join(missing)}; .ci/install-slurm installs them"
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        return "needs the right to make namespaces, which keep Slurm off the network"
    return None


class Slurm:
    """Make it only in a process that was started under ISOLATED."""

    def __init__(self, folder):
        assert os.getpid() == 1
        self.folder, self._daemons = folder, []
        others = {
            name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "SACCT", "SBATCH"))
        }
        self._environment = others | {"PATH": PATH, "SLURM_CONF": str(folder / "slurm.conf"), "TZ": ZONE}
        for name, text in (("slurmdbd", _COMMON + _SLURMDBD), ("slurm", _COMMON + _SLURM), ("gres", _GRES)):
            (folder / f"{name}.conf").write_text(text.format(folder=folder))
        (folder / "slurmdbd.conf").chmod(0o600)
        socket.sethostname("localhost")
        self("ip", "link", "set", "lo", "up")
        self("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # glibc resolves nothing for Slurm with only 127.0.0.1
        self._start()

    def __call__(self, *command, check=True, **variables):
        options = {"cwd": self.folder, "capture_output": True, "text": True, "timeout": TIMEOUT_S}
        environment = self._environment | variables
        done = subprocess.run(list(map(str, command)), env=environment, stdin=subprocess.DEVNULL, **options)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def submit(self, *options, **variables):
        return self("sbatch", "--parsable", *options, **variables).strip()

    def wait_for(self, job, *states):
        """Until the accounting has these states for the job's tasks, parts or attempts."""
        self.wait_until(lambda: sorted(self("sacct", "-XDnP", "-j", job, "-o", "State").split()) == sorted(states))

    def _start(self):
        folder = self.folder
        self("mungekey", "-c", "-k", "munge.key")
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        self._daemon("munged", "-F", "-f", f"--socket={folder}/munge.socket", *files)
        database = (
            *("--no-defaults", f"--datadir={folder}/db", "--innodb-log-file-size=8M", "--innodb-file-per-table=0"),
            *("--innodb-flush-log-at-trx-commit=0", "--innodb-flush-method=nosync", "--debug-no-sync"),
        )
        self("mariadb-install-db", *database, "--skip-test-db")
        address = ("--bind-address=127.0.0.1", f"--socket={folder}/db.socket")
        self._daemon("mariadbd", *database, *address, "--user=root", "--skip-grant-tables")
        self.wait_until(lambda: _listens(_DATABASE_PORT) and (folder / "munge.socket").exists())
        self._daemon("slurmdbd", "-D")
        self.wait_until(lambda: _listens(_ACCOUNTING_PORT))
        self._daemon("slurmctld", "-D")
        self.wait_until(lambda: _listens(_CONTROLLER_PORT))
        for node in NODES:
            self._daemon("slurmd", "-D", "-N", node)
        self.wait_until(
            lambda: self("sinfo", "-hN", "-p", "batch", "-o", "%t", check=False).split() == ["idle"] * len(NODES)
        )

    def _daemon(self, *command):
        with (self.folder / f"{command[0]}-{len(self._daemons)}.log").open("w") as log:
            options = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._daemons.append(subprocess.Popen(command, env=self._environment, **options))

    def wait_until(self, is_so):
        deadline_s = time.monotonic() + TIMEOUT_S
        while not is_so():
            assert all(daemon.poll() is None for daemon in self._daemons), self._logs()
            assert time.monotonic() < deadline_s, self._logs()
            time.sleep(0.2)

    def _logs(self):
        return "\n".join(f"{log.name}:\n{log.read_text()[-1500:]}" for log in self.folder.glob("*.log"))


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

"""A real Slurm with one node, on loopback."""

import os
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tests.cluster.namespace import require_isolation

ARRAY_LIMIT = 2
CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
MaxArraySize={array_limit}
KillWait=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs={cpus} RealMemory={memory}
PartitionName=test Nodes=n1 Default=YES PriorityTier=1
PartitionName=urgent Nodes=n1 PriorityTier=2
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


def jobs(states="pending,running,completing,suspended"):
    return ask("squeue", "--noheader", "--array", f"--states={states}", "--format=%i").split()


def cancel_jobs():
    if left := jobs():
        ask("scancel", "--quiet", *left)
        wait_until(lambda: not jobs())


@contextmanager
def slurm_cluster(cpus):
    """Slurm's commands find it through the environment."""
    require_isolation()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)  # munged insists
        for name in "state", "spool":
            (folder / name).mkdir()
        config = CONFIG.format(folder=folder, cpus=cpus, memory=2000 * cpus, array_limit=ARRAY_LIMIT)
        (folder / "slurm.conf").write_text(config)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        stack.enter_context(patch.dict(os.environ, SLURM_CONF=str(folder / "slurm.conf")))

        def start(*command):
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log, cwd=folder))
            stack.callback(process.kill)

        ask("mungekey", "--create", f"--keyfile={folder}/key")
        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", f"--socket={folder}/munge.sock", *files)
        wait_until((folder / "munge.sock").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "n1")
        wait_until(lambda: subprocess.run(["sinfo", "-h", "-o%T"], capture_output=True).stdout.strip() == b"idle")
        stack.callback(cancel_jobs)
        yield

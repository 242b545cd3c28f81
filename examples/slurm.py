"""Label frames on a SLURM cluster: `python slurm.py frames.xyz` on a login node, in tmux or screen.

It needs `pip install dask-jobqueue`. Change the queue, the sizes and the scratch folder to your cluster's.
Queue jobs that reach their time limit are replaced, and running the script again resumes.
"""

import sys

from dask_jobqueue import SLURMCluster

from qc_gen import generate

cluster = SLURMCluster(
    queue="normal",
    cores=16,  # frames at once in each queue job
    processes=1,
    memory="64GB",
    walltime="08:00:00",
    job_script_prologue=['export PYSCF_TMPDIR="${TMPDIR:-/tmp}"'],
)
with cluster, cluster.get_client() as client:
    cluster.adapt(minimum_jobs=1, maximum_jobs=8)
    levels = ["hf/sto-3g:4096", "mp2/cc-pvdz:512", "ccsd(t)/cc-pvtz:32"]
    summary = generate(sys.argv[1], levels, "data.db", forces=["hf/sto-3g", "mp2/cc-pvdz"], memory=4, executor=client)

print(f"{summary.done} labels computed, {summary.failed} failed")
sys.exit(summary.failed > 0)

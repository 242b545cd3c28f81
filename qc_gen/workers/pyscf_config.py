"""PySCF's configuration in workers. It replaces the user's own file, which could change what `b3lyp` means."""

B3LYP_WITH_VWN5 = False
DFTD4_RECOMMENDATIONS = False
DISABLE_EVAL = True
VERBOSE = 0

# Checkpoint files and prefetching threads cost more than the arithmetic of a small job.
scf_hf_SCF_mute_chkfile = True
ASYNC_IO = False
cc_ccsd_CCSD_async_io = False

# PySCF takes the response equations of a gradient as they are after 20 steps, converged or not.
grad_tdrhf_Gradients_cphf_max_cycle = 100

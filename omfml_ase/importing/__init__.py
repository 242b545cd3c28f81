"""Labels from other programs: tables, ordinary ASE files, and the output of ORCA and Gaussian."""

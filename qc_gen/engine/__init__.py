"""The only user of PySCF and tblite. It is imported in worker processes alone, after their environment is set."""

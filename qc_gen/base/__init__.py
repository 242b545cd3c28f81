"""What the generator and the trainer share: frames, their files, errors and progress. Nothing here needs PySCF."""

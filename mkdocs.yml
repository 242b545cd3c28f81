site_name: omfml-ase
theme: readthedocs
markdown_extensions: [tables, fenced_code, "l2m4m:LaTeX2MathMLExtension"]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Start: [first-model.md, run.md, planning.md, excited-states.md]
  - Labels: [sampling.md, levels.md, generating.md, clusters.md, own-data.md]
  - Models: [training.md, orbitals.md, calculator.md, trajectories.md, spectra.md, paper.md, scikit-learn.md]
  - Reference: [reference.md, method.md, frames.md, model-file.md, limits.md, architecture.md]
  - Benchmarks:
      - benchmarks/planning.md
      - benchmarks/accuracy.md
      - benchmarks/networks.md
      - benchmarks/paper.md
      - benchmarks/speed.md
      - benchmarks/trajectories.md
      - benchmarks/large.md
      - benchmarks/generator.md

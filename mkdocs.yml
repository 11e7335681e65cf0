# The site's settings. `make docs` builds it with Zensical, the successor of Material for MkDocs, which reads this file.
site_name: Tensegra
site_description: Structured-attention agents with a protected symbolic executor, and the audits that say where they fail.
docs_dir: build/docs  # docs/stage.py fills it.
site_dir: build/site
use_directory_urls: false

nav:
  - Start:
      - index.md
      - Tutorials:
          - tutorials/problem.md
          - tutorials/part.md
          - tutorials/pretrained.md
          - tutorials/mechanism.md
  - Manual:
      - Concepts:
          - architecture.md
          - answers.md
          - agents.md
      - Your own work:
          - problems.md
          - parts.md
          - plugins.md
      - Experiments:
          - running.md
          - sweeps.md
          - studies.md
          - run-folders.md
          - checkpoints.md
          - gpu.md
      - Analysis:
          - audits.md
          - locate.md
          - composition.md
          - reports.md
      - Environments:
          - environments.md
      - Libraries:
          - attention.md
          - pretrained.md
          - inference.md
          - symbolic.md
          - governor.md
      - Project:
          - results.md
          - troubleshooting.md
          - compatibility.md
  - API:
      - api/index.md
      - Core:
          - api/tensegra.md
          - api/tensegra.problems.md
          - api/tensegra.workspace.md
          - api/tensegra.agents.md
          - api/tensegra.training.md
          - api/tensegra.training.answers.md
          - api/tensegra.rollout.md
          - api/tensegra.halting.md
          - api/tensegra.runs.md
          - api/tensegra.audits.md
          - api/tensegra.analysis.md
          - api/tensegra.cli.md
      - Libraries:
          - api/tensegra.attention.md
          - api/tensegra.pretrained.md
          - api/tensegra.symbolic.md
          - api/tensegra.inference.md
          - api/tensegra.agents.active_inference.md
          - api/tensegra.governor.md
          - api/tensegra.governor.inspection.md
      - Environments:
          - api/tensegra.envs.algorithms.md
          - api/tensegra.envs.chains.md
          - api/tensegra.envs.dynamics.md
          - api/tensegra.envs.gym.md
          - api/tensegra.envs.listops.md
          - api/tensegra.envs.pointers.md
          - api/tensegra.envs.pomdp.md
          - api/tensegra.envs.probe.md
          - api/tensegra.envs.program.md
          - api/tensegra.envs.traversal.md
          - api/tensegra.envs.words.md
          - api/tensegra.envs.workflow.md
          - api/tensegra.envs.workflow.tools.md
      - Studies:
          - api/tensegra.experiments.composition.md
          - api/tensegra.experiments.fault_injection.md
          - api/tensegra.experiments.words.md

theme:
  font: false  # The site loads nothing from another host.
  icon:
    logo: lucide/waypoints
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search:
      separator: '[\s\-_.,:=/()\[\]`"]+'  # So that `checkpoint` finds `load_checkpoint`.
  - mkdocstrings:
      handlers:
        python:
          paths: [build/sources]
          options:
            filters: ["!^_"]
            line_length: 84
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false  # One line may describe several, as in `q, k, v: ...`.

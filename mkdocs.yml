site_name: predlearn
site_description: Empirical risk minimization in PyTorch
# The site can then be read from its folder. Search needs a server, such as `mkdocs serve`.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]
extra_css: [site.css]
hooks: [docs/readme_as_home.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            docstring_section_style: spacy
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: [__all__, source]
nav:
  - Home: index.md
  - Start:
      - first-study.md
      - verdict.md
      - explanations.md
  - Compare models:
      - files.md
      - studies.md
      - splits.md
      - search.md
      - runs.md
      - suites.md
      - paper.md
      - simulators.md
  - Work with a model:
      - fitting.md
      - inference.md
      - selection.md
      - networks.md
      - training.md
      - images.md
      - sparse.md
      - differentiable.md
      - extending.md
      - gpus.md
      - migrating.md
  - Reference:
      - commands.md
      - config.md
      - components.md
      - metrics.md
      - solvers.md
      - formats.md
  - Python reference:
      - reference/estimator.md
      - reference/studies.md
      - reference/data.md
      - reference/losses.md
      - reference/hypotheses.md
      - reference/penalties.md
      - reference/solvers.md
      - reference/training.md
      - reference/selection.md
      - reference/differentiable.md
      - reference/simulators.md
      - reference/plots.md
      - reference/errors.md
  - About:
      - benchmarks.md
      - gallery.md
      - lecture.md
      - architecture.md
      - changelog.md

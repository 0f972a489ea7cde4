site_name: hyperjax
hooks: [docs/hooks.py]
exclude_docs: hooks.py
use_directory_urls: false  # so that the site also opens from a folder
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.magiclink
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/hooks.py:DoctestsAsCode]
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: false
            show_if_no_docstring: true
            docstring_options: {warn_missing_types: false}
            filters: ["!^_", "^__call__$", "!^setup$"]
nav:
  - Home: index.md
  - Using it:
      - estimator.md
      - photos.md
      - training.md
      - data.md
      - evaluation.md
      - export.md
      - few-shot.md
      - hierarchies.md
      - extending.md
      - hosts.md
  - The library:
      - geometry.md
      - fully-hyperbolic.md
      - frameworks.md
      - from-geoopt.md
      - from-hypll.md
  - Measurements: [results.md, exactness.md, performance.md]
  - Reference:
      - reference/config.md
      - reference/sklearn.md
      - reference/manifolds.md
      - reference/nn.md
      - reference/optim.md
      - reference/plot.md
      - reference/experiment.md
      - reference/models.md
      - reference/data.md
      - reference/evaluation.md
      - reference/configs.md
      - reference/errors.md
  - changelog.md

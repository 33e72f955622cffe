site_name: xpml
site_description: Classic machine learning, written once and fast on NumPy and CuPy
theme: readthedocs
exclude_docs: |
  figures.py
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
markdown_extensions:
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false }
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - raw-tables.md
  - Coming from elsewhere: [from-scikit-learn.md, from-octave.md]
  - Models:
      - linear-regression.md
      - logistic-regression.md
      - penalties.md
      - gradient-descent.md
      - neural-networks.md
      - pca.md
      - k-means.md
      - anomaly-detection.md
      - recommender.md
  - Using them:
      - input.md
      - checks.md
      - backends.md
      - large-data.md
      - model-files.md
      - inference.md
      - plots.md
      - objectives.md
  - Reference: [reference.md, limits.md, performance.md, benchmarks.md]
  - Maintaining: [architecture.md, contributing.md]

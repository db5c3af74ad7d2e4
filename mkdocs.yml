site_name: tvjax
site_description: Track the minimizer of a changing convex objective, in JAX
theme:
  name: readthedocs
exclude_docs: /site_hooks.py
hooks: [docs/site_hooks.py]
watch: [tvjax]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start here: index.md
  - Manual:
      - guide.md
      - answers.md
      - sets.md
      - constraints.md
      - live.md
      - deployment.md
      - embedded.md
      - backends.md
  - Methods:
      - trackers.md
      - check.md
      - adaptive.md
      - newton.md
      - sparse.md
      - prediction.md
      - large-problems.md
      - noisy-gradients.md
      - accuracy.md
      - guarantees.md
  - Studies and forecasts:
      - studies.md
      - metrics.md
      - sweeps.md
      - forecasts.md
      - files.md
  - Examples:
      - examples/mpc.md
      - examples/racing.md
      - examples/rocket.md
      - examples/dispatch.md
      - examples/portfolio.md
      - examples/voltage.md
      - examples/forecaster.md
      - examples/own-tracker.md
      - examples/sensors.md
      - examples/bandit.md
      - examples/experiments.md
  - Reference:
      - reference/index.md
      - reference/running.md
      - reference/trackers.md
      - reference/sets.md
      - reference/solving.md
      - reference/extending.md
      - reference/losses.md
      - reference/guarantees.md
      - reference/problems.md
      - reference/study.md
      - reference/forecasts.md
  - Project:
      - speed.md
      - reproduction.md
      - development.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/site_hooks.py:Docstrings]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            filters: ["!^_", "^__(call|getitem)__$"]
            heading_level: 3
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

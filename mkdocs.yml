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
  - index.md
  - Getting started:
      - start/first-run.md
      - start/controller.md
      - start/which-tracker.md
  - How-to:
      - how-to/sets.md
      - how-to/constraints.md
      - how-to/large-problems.md
      - how-to/examples.md
      - how-to/loops.md
      - how-to/answers.md
      - how-to/deploy.md
      - how-to/own-tracker.md
      - how-to/studies.md
      - how-to/sweeps.md
      - how-to/forecasts.md
      - how-to/files.md
  - How it works:
      - how-it-works/trackers.md
      - how-it-works/adaptive.md
      - how-it-works/newton.md
      - how-it-works/check.md
      - how-it-works/compilation.md
  - Results:
      - results/index.md
      - results/equal-time.md
      - results/accuracy.md
      - results/solvers.md
      - results/speed.md
      - results/claims.md
      - results/reproduction.md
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

site_name: tf-octet
site_dir: build/site
strict: true
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
hooks: [tools/docs_hooks.py]
markdown_extensions: [pymdownx.superfences, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_root_toc_entry: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - index.md
  - Tutorial: tutorial.md
  - How to:
      - how-to/image-model.md
      - how-to/text-encoder.md
      - how-to/generation.md
      - how-to/old-models.md
      - how-to/accuracy.md
      - how-to/keras.md
      - how-to/deployment.md
  - Reference:
      - reference/install.md
      - reference/api.md
      - reference/cli.md
      - reference/conversion.md
      - reference/data.md
      - reference/report.md
      - reference/server.md
      - reference/saved-format.md
      - reference/model-ops.md
      - reference/stock-ops.md
      - reference/ops-api.md
      - benchmarks.md
  - Internals:
      - internals/architecture.md
      - internals/quantization.md
      - internals/arithmetic.md
      - internals/cpu.md
      - internals/gpu.md
      - internals/extending.md
      - internals/glossary.md

site_name: hf-ner
site_description: Train and ship named-entity recognition the Hugging Face way.
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # Pygments colours the code, so that a page loads nothing from another host.
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members: false
            docstring_section_style: list
            # Some take their keywords from a base class or a stream of options.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }

nav:
  - index.md
  - Tasks:
      - guide/train.md
      - guide/no-labels.md
      - guide/ship.md
      - guide/serve.md
  - Recipes:
      - recipes/README.md
      - recipes/shop_questions.md
      - recipes/medical_findings.md
      - recipes/financial_notices.md
  - Data and labels:
      - data.md
      - formats.md
      - rules.md
      - teachers.md
      - few-labels.md
      - labelling.md
      - audit.md
  - Models:
      - models.md
      - training.md
      - evaluation.md
      - nested.md
      - discontinuous.md
      - fine-grained.md
      - bilstm.md
      - classic.md
      - transformers.md
      - scaling.md
  - At work:
      - predicting.md
      - masking.md
      - clusters.md
      - neighbours.md
      - export.md
      - compress.md
      - hub.md
  - Reference:
      - reference.md
      - api.md
      - crf.md
      - benchmarks.md
      - architecture.md

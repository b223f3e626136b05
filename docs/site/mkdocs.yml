# From the repository's root: mkdocs build --strict -f docs/site/mkdocs.yml
site_name: jaxudrl
docs_dir: ..
site_dir: ../../build/manual
exclude_docs: /site/
use_directory_urls: false # So that the pages also open straight from the disk.
theme:
  name: readthedocs
  highlightjs: false

nav:
  - index.md
  - tutorial.md
  - mdps.md
  - eudrl.md
  - returns.md
  - exploration.md
  - agents.md
  - sweeps.md
  - gpu.md
  - cli.md
  - extending.md
  - api.md
  - performance.md
  - limits.md
  - development.md
  - changelog.md

validation:
  omitted_files: warn
  anchors: warn

hooks:
  - file_names.py

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../..]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
            filters: public
            heading_level: 2
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_source: false

site_name: acid
site_description: SQL and fluent crossmatches over HATS sky catalogs, on Dask
use_directory_urls: false  # so that the built pages open from a disk, with no server

theme:
  name: material
  font: false  # no page asks another site for anything
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Home: index.md
  - tutorial.md
  - How to:
      - catalogs.md
      - remote.md
      - target-lists.md
      - crossmatching.md
      - regions.md
      - aggregates.md
      - id-joins.md
      - light-curves.md
      - user-functions.md
      - adql.md
      - results.md
      - saving.md
      - looking.md
      - clusters.md
      - jupyterhub.md
  - Reference:
      - api.md
      - sql.md
      - functions.md
      - command-line.md
      - settings.md
      - errors.md
  - Switching:
      - from-lsdb.md
      - from-pyacid.md
  - Inside:
      - performance.md
      - memory.md
      - design.md

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            merge_init_into_class: true

site_name: tsdiff_jax
theme: readthedocs
strict: true
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
markdown_extensions:
  - pymdownx.snippets: {check_paths: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_root_heading: true, show_source: false, heading_level: 3, inherited_members: false}
nav:
  - index.md
  - tutorial.md
  - Tasks: [forecast.md, base.md, impute.md, generate.md, scenarios.md, irregular.md, transfer.md, tasks.md, tables.md]
  - Models:
      - models.md
      - models/residual.md
      - models/timegrad.md
      - models/csdi.md
      - models/sssd.md
      - models/naomi.md
      - models/dhs.md
      - models/gpd.md
  - Core: [core.md, ode.md, scaling.md, architecture.md]
  - Reference: [benchmarks.md, equivalents.md, api.md]

site_name: fastseg
site_description: Fast, accurate and reproducible grouping kernels, with gradients, on CPU and GPU
strict: true
use_directory_urls: false # so that site/ can be read without a server
exclude_docs: "*.py"
watch: [fastseg]

theme:
  name: readthedocs
  highlightjs: false # it comes from a CDN; Pygments colours the code instead
  navigation_depth: 2
extra_css: [style.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/griffe_operations.py]
            heading_level: 3
            line_length: 80
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - Guide: index.md
      - Install: install.md
      - Recipes: recipes.md
  - Reference:
      - Operations: operations.md
      - Segments: segments.md
      - Keys: keys.md
      - Order statistics and scans: order.md
      - Gradients: gradients.md
      - API: api.md
      - Guarantees: guarantees.md
      - Performance: performance.md
  - Other arrays:
      - GPU: gpu.md
      - torch: torch.md
      - Drop-ins for torch: drop-ins.md
      - JAX: from-jax.md
      - Dask: dask.md
  - Moving:
      - From TensorFlow: from-tensorflow.md
      - From pandas: from-pandas.md
  - Inside:
      - Architecture: architecture.md

site_name: jsim
site_description: A simulator of KV-cache allocators for LLM serving that shows where every byte goes
site_dir: build/site
use_directory_urls: false  # so that the built site also opens from a folder

# The first hook takes the pages from the whole repository, so their paths below count from its root.
hooks: [scripts/site_files.py, scripts/site_warnings.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md]

theme:
  name: material
  font: false  # it would be fetched from the web
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

validation:
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn

# docs/README.md has the same pages in the same order, for those who read in the repository.
nav:
  - Home: README.md
  - Tutorials:
      - For researchers: docs/tutorials/researcher.md
      - For serving engineers: docs/tutorials/engineer.md
  - How-to guides:
      - Install jsim: docs/install.md
      - Simulate your server: docs/launch-lines.md
      - Check jsim against your server: docs/replay.md
      - Count what fits: docs/capacity.md
      - Find the highest rate: docs/search.md
      - Run several replicas: docs/replicas.md
      - Choose a router: docs/routers.md
      - Offload to host memory: docs/offloading.md
      - Serve several models: docs/several-models.md
      - Size a deployment: docs/sizing.md
      - Compare allocators and routers: docs/compare.md
      - Sweep settings: docs/sweeps.md
      - Run studies: docs/studies.md
      - Draw figures: docs/plots.md
      - Share a result: docs/report.md
      - Choose a workload: docs/workloads.md
      - Use data sets: docs/datasets.md
      - Replay traces: docs/traces.md
      - Choose a model: docs/models.md
      - Quantize a model: docs/quantization.md
      - Use several GPUs: docs/parallelism.md
      - Describe a GPU: docs/gpus.md
      - Run real kernels: docs/gpu.md
      - Measure your GPU: docs/campaign.md
      - Use Python: docs/library.md
      - Write plug-ins: docs/plugins.md
  - Concepts:
      - Where memory goes: docs/memory.md
      - Allocators:
          - Overview: docs/allocators.md
          - paged: docs/allocators/paged.md
          - vllm: docs/allocators/vllm.md
          - jenga: docs/allocators/jenga.md
          - gcd: docs/allocators/gcd.md
          - max: docs/allocators/max.md
          - static: docs/allocators/static.md
          - reserve: docs/allocators/reserve.md
          - vattention: docs/allocators/vattention.md
          - marconi: docs/allocators/marconi.md
          - slab: docs/allocators/slab.md
          - ideal: docs/allocators/ideal.md
      - Scheduling: docs/scheduling.md
      - vLLM's memory pool: docs/engine.md
      - Speculative decoding: docs/speculative-decoding.md
      - Step times: docs/timing.md
      - Glossary: docs/glossary.md
  - Findings and accuracy:
      - Findings: docs/findings.md
      - Accuracy: docs/accuracy.md
      - GPU measurements: docs/measurements.md
      - What is not modelled: docs/scope.md
      - jsim's own speed: docs/performance.md
  - Reference:
      - Commands: docs/reference/commands.md
      - Options: docs/reference/options.md
      - Results and their fields: docs/results.md
      - Python API: docs/reference/python.md
      - Allocator settings: docs/reference/allocators.md
      - Router settings: docs/reference/routers.md
      - Workload settings: docs/reference/workloads.md
      - Presets and model files: docs/reference/models.md
      - GPU profiles: docs/reference/gpus.md
      - vLLM's releases and flags: docs/reference/releases.md
      - Studies and study files: docs/reference/studies.md
      - Limits: docs/limits.md
      - Changelog: CHANGELOG.md
  - Contributing:
      - Making a change: CONTRIBUTING.md
      - Architecture: docs/architecture.md
      - Internals: docs/internals.md

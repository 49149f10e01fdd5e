site_name: depjax
site_description: Constrained nonconvex stochastic optimization with dependent data, in JAX
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
validation:
  omitted_files: warn
  anchors: warn
hooks: [docs/hooks.py]
exclude_docs: "*.py*"
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_source: false
            show_root_toc_entry: false
            heading_level: 1
            members_order: __all__
            merge_init_into_class: true
            separate_signature: false
nav:
  - Home: index.md
  - tutorial.md
  - concepts.md
  - Guides:
      - sweeps.md
      - measures.md
      - comparing.md
      - results.md
      - search.md
      - arena.md
      - predictions.md
      - methods.md
      - agents.md
      - steering.md
      - walks.md
      - optimizers.md
      - streams.md
      - problems.md
      - dictionary.md
      - networks.md
      - data.md
      - sparse.md
      - extending.md
      - ecosystem.md
  - Reference:
      - config.md
      - cli.md
      - formats.md
      - paper.md
      - performance.md
  - Gallery:
      - gallery/index.md
      - gallery/complexity.md
      - gallery/mixing.md
      - gallery/figure1.md
      - gallery/figure1_settings.md
      - gallery/table1.md
      - gallery/bounds.md
      - gallery/predictions.md
      - gallery/slow_mixing.md
      - gallery/almost_sure.md
      - gallery/momentum.md
      - gallery/proximal.md
      - gallery/prox_linear.md
      - gallery/state_dependent.md
      - gallery/postprocessing.md
      - gallery/applications.md
      - gallery/samplers.md
      - gallery/agents.md
      - gallery/actor_critic.md
      - gallery/best_walk.md
      - gallery/gossip.md
      - gallery/dictionary.md
      - gallery/denoising.md
      - gallery/leaderboard.md
      - gallery/bias.md
      - gallery/inference.md
  - API:
      - api/sweeps.md
      - api/searches.md
      - api/problems.md
      - api/streams.md
      - api/optim.md
      - api/prox.md
      - api/methods.md
      - api/theory.md
      - api/analysis.md
      - api/plots.md
      - api/learn.md
      - api/io.md
      - api/config.md
      - api/testing.md
      - api/base.md

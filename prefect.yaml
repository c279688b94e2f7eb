# From this folder, with PREFECT_API_URL set:
#   prefect worker start --pool handmill --type process    (creates the pool)
#   prefect deploy --all
# A run's relative paths start in this folder. The worker's environment needs handmill installed.
name: handmill
pull: null

deployments:
  - name: handmill
    entrypoint: handmill.flows.collect.collect
    work_pool:
      name: handmill
  - name: handmill
    entrypoint: handmill.flows.train.train
    work_pool:
      name: handmill
  - name: handmill
    entrypoint: handmill.flows.annotate.annotate
    work_pool:
      name: handmill

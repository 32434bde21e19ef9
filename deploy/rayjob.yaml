# Runs one grid on the cluster of raycluster.yaml. Creating the job again goes on where it ended.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: orch-pacs
spec:
  clusterSelector:
    ray.io/cluster: orch
  # With no worker up orch sees no GPU, so the grid has to ask for one.
  entrypoint: >-
    orch submit /opt/orch/grids/pacs.yaml --set resources.gpu=1
    --address auto --store s3://my-bucket/results
  # Ray would otherwise allow a stopped job 3 s, too few to checkpoint.
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "20"

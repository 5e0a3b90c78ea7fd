# Quick enough to watch: from no worker to six, of which at most two are primaries.
workerConfig:
  minInstances: 0
  maxInstances: 2
  resources: cpus:1;mem:1GiB
secondaryWorkerConfig:
  maxInstances: 4
  resources: cpus:1;mem:1GiB
basicAlgorithm:
  cooldownPeriod: 2s
  yarnConfig:
    scaleUpFactor: 1.0
    scaleDownFactor: 1.0
    gracefulDecommissionTimeout: 10m

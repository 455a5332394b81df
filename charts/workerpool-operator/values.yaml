image:
  # No image is published: build one with `make image`, and push it to your registry.
  repository: localhost/workerpool-operator
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica leads. The other has its caches filled, and takes over.
replicas: 2

# Watch only these namespaces, with a Role in each and no ClusterRole. Empty means the whole cluster.
watchNamespaces: []
# Pools in these namespaces may use the operator's own AWS identity. "*" means all.
identityNamespaces: []
# Serve only the pools and budgets that have the label workerpool.dev/shard with this value.
# Empty means those without the label.
shard: ""

alerts:
  # Labels for every pool's rule object and alerts, such as the one that Prometheus's ruleSelector asks for.
  labels: {}
  # Where your copy of docs/runbook.md is.
  runbookURL: ""

# Further flags and environment variables for the operator.
extraArgs: []
extraEnv: []

# The CRDs are upgraded with the chart, and kept on uninstall. Only one release may install them.
installCRDs: true
# Let the built-in roles view, edit and admin see and change pools and budgets.
# It takes ClusterRoles, so it does nothing with watchNamespaces.
aggregateRoles: true

serviceAccount:
  # For IRSA, set eks.amazonaws.com/role-arn here.
  annotations: {}

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s

networkPolicy:
  # Lets only the metrics port be reached. Egress stays open, because the pools name the brokers.
  enabled: false
  # Who may reach it, as NetworkPolicy peers. Empty means anyone.
  from: []

dashboard:
  # A ConfigMap for Grafana's sidecar.
  enabled: false
  labels:
    grafana_dashboard: "1"

# Enough for 1,000 pools on Redis. docs/performance.md has the figures for other sources, and for more pools.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []

# Workers that take jobs from a Postgres table, which an SQL exporter counts for Prometheus.
# docs/sources/prometheus.md has the SQL.
apiVersion: workerpool.dev/v1alpha1
kind: WorkerPool
metadata:
  name: exports
spec:
  scaleTargetRef:
    name: exports
  source:
    prometheus:
      url: http://prometheus-operated.monitoring:9090
      scrapeInterval: 30s
      depth: max(jobs_waiting{namespace="shop"})
      inFlight: max(jobs_running{namespace="shop"})
      age: max(jobs_oldest_seconds{namespace="shop"})
      deadLetters: max(jobs_failed{namespace="shop"})
  scaling:
    maxWait: 10m
    maxConcurrency: 8
  worker:
    timeout: 2m
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: exports
spec:
  # No replicas here: the pool sets them.
  selector:
    matchLabels: {app: exports}
  template:
    metadata:
      labels: {app: exports}
    spec:
      terminationGracePeriodSeconds: 132
      containers:
        - name: worker
          image: registry.example.com/exports-worker:1.0

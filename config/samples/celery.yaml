# Celery workers on Redis. They need a Secret named celery whose CELERY_BROKER_URL is like
# redis://:password@redis:6379/0.
apiVersion: workerpool.dev/v1alpha1
kind: WorkerPool
metadata:
  name: reports
spec:
  scaleTargetRef:
    name: reports
  source:
    redis:
      urlFrom:
        secretKeyRef: {name: celery, key: CELERY_BROKER_URL}
      queues: [celery]
  scaling:
    maxWait: 2m
    maxConcurrency: 40
  worker:
    framework: Celery
    concurrency: 4
    timeout: 5m
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reports
spec:
  # No replicas here: the pool sets them.
  selector:
    matchLabels: {app: reports}
  template:
    metadata:
      labels: {app: reports}
    spec:
      terminationGracePeriodSeconds: 330
      containers:
        - name: worker
          image: registry.example.com/reports:1.0
          # No --concurrency, --prefetch-multiplier or --time-limit: a flag would override the pool.
          command: [celery, --app=reports, worker]
          envFrom:
            - secretRef: {name: celery}

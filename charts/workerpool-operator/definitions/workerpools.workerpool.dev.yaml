# Generated from src/api by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workerpools.workerpool.dev
spec:
  group: workerpool.dev
  names:
    kind: WorkerPool
    plural: workerpools
    shortNames:
    - wp
    singular: workerpool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.observation.ready
      name: Backlog
      type: integer
    - jsonPath: .status.observation.inFlight
      name: In-Flight
      type: integer
    - jsonPath: .status.observation.oldestArrivedAt
      name: Oldest
      type: date
    - jsonPath: .status.observation.deadLetters
      name: Dead-Letters
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.reason
      name: Reason
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A WorkerPool scales queue workers to a deadline, under a ceiling, and keeps
          their timeouts, prefetch, dead-letter queue and alert rules consistent.
        properties:
          spec:
            description: The queue, the workers that serve it, and the limits that they must keep.
            properties:
              admission:
                description: A limit on the backlog, past which the broker refuses new work.
                properties:
                  maxBacklog:
                    description: |-
                      RabbitMQ refuses new messages while this many wait in a queue, and never evicts one. Only a
                      publisher that waits for confirms hears of a refusal; others lose the message. Other brokers
                      cannot refuse. Unset it to lift the limit.
                    format: uint32
                    maximum: 1000000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              alerts:
                description: The Prometheus alert rules of this pool. On by default.
                properties:
                  attempts:
                    description: |-
                      The application's counter of attempts, whose label "attempt" is 1 for a job's first. With it,
                      RetryStorm works on brokers that count no redeliveries.
                    nullable: true
                    properties:
                      labels:
                        additionalProperties:
                          maxLength: 256
                          type: string
                        description: Labels that a series must have, with exactly these values.
                        maxProperties: 16
                        type: object
                        x-kubernetes-validations:
                        - message: >-
                            a Prometheus label's name has only letters, digits and '_', and starts with a
                            letter
                          rule: self.all(name, name.matches('^[a-zA-Z][a-zA-Z0-9_]*$'))
                      metric:
                        description: The metric's name. The series that match are added up.
                        maxLength: 200
                        type: string
                        x-kubernetes-validations:
                        - message: must be a metric's name alone; put what selects its series in labels
                          rule: self.matches('^[a-zA-Z_:][a-zA-Z0-9_:]*$')
                    required:
                    - metric
                    type: object
                  enabled:
                    description: Set to false to remove the pool's alert rules.
                    nullable: true
                    type: boolean
                  labels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: "must be a Kubernetes label value: letters, digits, '-', '_' and '.'"
                        rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$')
                    description: |-
                      Labels for the rule object, so that Prometheus selects it. Those that are also valid Prometheus
                      label names are put on every alert, for routing. They win over the operator's --alert-labels.
                    maxProperties: 32
                    type: object
                  overrides:
                    description: >-
                      Changes to single alerts. Without any, every threshold follows from the rest of
                      the spec.
                    items:
                      properties:
                        alert:
                          description: The alert's name, without the WorkerPool at its start.
                          enum:
                          - MetricsMissing
                          - SourceUnreadable
                          - MessageLate
                          - BacklogHigh
                          - CannotDrain
                          - AtCeiling
                          - NoProgress
                          - BreakerOpen
                          - InFlightHigh
                          - InFlightNearCap
                          - Hoarding
                          - RetryStorm
                          - DeadLetters
                          - DeadLettersExpiring
                          - MessagesExpiring
                          - SettingsNotInEffect
                          - NotReady
                          - EnqueueFastBurn
                          - EnqueueSlowBurn
                          - LatencyFastBurn
                          - LatencySlowBurn
                          - DuplicatesFastBurn
                          - DuplicatesSlowBurn
                          - SloUnmeasured
                          type: string
                        enabled:
                          description: Set to false to switch it off.
                          nullable: true
                          type: boolean
                        for:
                          description: How long the trouble must last before it fires.
                          maxLength: 14
                          nullable: true
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                            rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                        severity:
                          description: Its severity label, in place of critical or warning.
                          maxLength: 63
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: "must be a Kubernetes label value: letters, digits, '-', '_' and '.'"
                            rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$')
                        threshold:
                          description: |-
                            It fires above this. Seconds for MessageLate; messages for BacklogHigh, InFlightHigh and DeadLetters;
                            retries for each job for RetryStorm; percent of the retention for MessagesExpiring and DeadLettersExpiring.
                          format: double
                          maximum: 1000000000.0
                          minimum: 0.0
                          nullable: true
                          type: number
                      required:
                      - alert
                      type: object
                      x-kubernetes-validations:
                      - message: this alert has no threshold; change its `for`, or for an SLO its objective
                        rule: "!has(self.threshold) || self.alert in ['MessageLate', 'BacklogHigh', 'InFlightHigh', 'RetryStorm', 'DeadLetters', 'MessagesExpiring', 'DeadLettersExpiring']"
                    maxItems: 32
                    type: array
                    x-kubernetes-list-map-keys:
                    - alert
                    x-kubernetes-list-type: map
                  slos:
                    description: >-
                      Objectives, each with burn-rate alerts. No broker can measure one, so each
                      names the application's metrics.
                    nullable: true
                    properties:
                      duplicates:
                        description: >-
                          The share of effects that are not a repeat. A redelivery that the worker
                          recognises is no duplicate.
                        nullable: true
                        properties:
                          bad:
                            description: The counter of bad events.
                            properties:
                              labels:
                                additionalProperties:
                                  maxLength: 256
                                  type: string
                                description: Labels that a series must have, with exactly these values.
                                maxProperties: 16
                                type: object
                                x-kubernetes-validations:
                                - message: >-
                                    a Prometheus label's name has only letters, digits and '_', and starts with a
                                    letter
                                  rule: self.all(name, name.matches('^[a-zA-Z][a-zA-Z0-9_]*$'))
                              metric:
                                description: The metric's name. The series that match are added up.
                                maxLength: 200
                                type: string
                                x-kubernetes-validations:
                                - message: must be a metric's name alone; put what selects its series in labels
                                  rule: self.matches('^[a-zA-Z_:][a-zA-Z0-9_:]*$')
                            required:
                            - metric
                            type: object
                          objective:
                            description: The percentage that must be good, such as 99.9.
                            format: double
                            maximum: 99.99999
                            minimum: 90.0
                            type: number
                          total:
                            description: The counter of all events, the bad ones included.
                            properties:
                              labels:
                                additionalProperties:
                                  maxLength: 256
                                  type: string
                                description: Labels that a series must have, with exactly these values.
                                maxProperties: 16
                                type: object
                                x-kubernetes-validations:
                                - message: >-
                                    a Prometheus label's name has only letters, digits and '_', and starts with a
                                    letter
                                  rule: self.all(name, name.matches('^[a-zA-Z][a-zA-Z0-9_]*$'))
                              metric:
                                description: The metric's name. The series that match are added up.
                                maxLength: 200
                                type: string
                                x-kubernetes-validations:
                                - message: must be a metric's name alone; put what selects its series in labels
                                  rule: self.matches('^[a-zA-Z_:][a-zA-Z0-9_:]*$')
                            required:
                            - metric
                            type: object
                        required:
                        - bad
                        - objective
                        - total
                        type: object
                      enqueue:
                        description: The share of publishes that the broker accepts, as the producers count them.
                        nullable: true
                        properties:
                          bad:
                            description: The counter of bad events.
                            properties:
                              labels:
                                additionalProperties:
                                  maxLength: 256
                                  type: string
                                description: Labels that a series must have, with exactly these values.
                                maxProperties: 16
                                type: object
                                x-kubernetes-validations:
                                - message: >-
                                    a Prometheus label's name has only letters, digits and '_', and starts with a
                                    letter
                                  rule: self.all(name, name.matches('^[a-zA-Z][a-zA-Z0-9_]*$'))
                              metric:
                                description: The metric's name. The series that match are added up.
                                maxLength: 200
                                type: string
                                x-kubernetes-validations:
                                - message: must be a metric's name alone; put what selects its series in labels
                                  rule: self.matches('^[a-zA-Z_:][a-zA-Z0-9_:]*$')
                            required:
                            - metric
                            type: object
                          objective:
                            description: The percentage that must be good, such as 99.9.
                            format: double
                            maximum: 99.99999
                            minimum: 90.0
                            type: number
                          total:
                            description: The counter of all events, the bad ones included.
                            properties:
                              labels:
                                additionalProperties:
                                  maxLength: 256
                                  type: string
                                description: Labels that a series must have, with exactly these values.
                                maxProperties: 16
                                type: object
                                x-kubernetes-validations:
                                - message: >-
                                    a Prometheus label's name has only letters, digits and '_', and starts with a
                                    letter
                                  rule: self.all(name, name.matches('^[a-zA-Z][a-zA-Z0-9_]*$'))
                              metric:
                                description: The metric's name. The series that match are added up.
                                maxLength: 200
                                type: string
                                x-kubernetes-validations:
                                - message: must be a metric's name alone; put what selects its series in labels
                                  rule: self.matches('^[a-zA-Z_:][a-zA-Z0-9_:]*$')
                            required:
                            - metric
                            type: object
                        required:
                        - bad
                        - objective
                        - total
                        type: object
                      latency:
                        description: The share of jobs that are complete within a time of being sent.
                        nullable: true
                        properties:
                          histogram:
                            description: The histogram of seconds from sending to completion, named without _bucket.
                            properties:
                              labels:
                                additionalProperties:
                                  maxLength: 256
                                  type: string
                                description: Labels that a series must have, with exactly these values.
                                maxProperties: 16
                                type: object
                                x-kubernetes-validations:
                                - message: >-
                                    a Prometheus label's name has only letters, digits and '_', and starts with a
                                    letter
                                  rule: self.all(name, name.matches('^[a-zA-Z][a-zA-Z0-9_]*$'))
                              metric:
                                description: The metric's name. The series that match are added up.
                                maxLength: 200
                                type: string
                                x-kubernetes-validations:
                                - message: must be a metric's name alone; put what selects its series in labels
                                  rule: self.matches('^[a-zA-Z_:][a-zA-Z0-9_:]*$')
                            required:
                            - metric
                            type: object
                          objective:
                            description: The percentage of jobs that must be complete in time, such as 99.
                            format: double
                            maximum: 99.99999
                            minimum: 90.0
                            type: number
                          within:
                            description: The time allowed. It must be one of the histogram's bucket bounds.
                            maxLength: 14
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                              rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                            - message: must be longer than 0
                              rule: "type(self) == int ? self != 0 : self.matches('[1-9]')"
                        required:
                        - histogram
                        - objective
                        - within
                        type: object
                    type: object
                type: object
              circuitBreaker:
                description: |-
                  Stops the pool while nearly every job fails, so that an outage does not turn the backlog into dead
                  letters. On by default.
                properties:
                  enabled:
                    description: |-
                      Set to false to keep scaling while nearly every job fails. The backlog then goes to the
                      dead-letter queue at full speed.
                    nullable: true
                    type: boolean
                type: object
              deadLetter:
                description: >-
                  Where messages go that keep failing. On by default; what exists already is
                  adopted.
                properties:
                  backoff:
                    description: |-
                      How long a worker waits before it tries a failed job again. It reaches the worker as
                      WORKERPOOL_BACKOFF_* variables, so it needs worker.framework or worker.prefetch.
                    nullable: true
                    properties:
                      giveUpAfter:
                        description: >-
                          A message older than this is a dead letter at its next failure. By default only
                          attempts count.
                        maxLength: 14
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                          rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                        - message: must be longer than 0
                          rule: "type(self) == int ? self != 0 : self.matches('[1-9]')"
                      initial:
                        description: >-
                          The wait after the first failure. It doubles with each further one, with
                          jitter. Defaults to 1s.
                        maxLength: 14
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                          rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                      max:
                        description: >-
                          The longest wait between two attempts. Defaults to 1m, or to initial if that is
                          longer.
                        maxLength: 14
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                          rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                    type: object
                  enabled:
                    description: >-
                      Set to false to leave dead-lettering alone. What was set up earlier stays in
                      place.
                    nullable: true
                    type: boolean
                  maxAttempts:
                    description: |-
                      The deliveries after which a message is a dead letter. By default the limit in effect on
                      the queue, the server's default included; 5 on a broker or queue type that has no such setting, and for
                      a new SQS redrive policy.
                    format: uint32
                    maximum: 1000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  name:
                    description: |-
                      One dead-letter queue for all of the pool's queues. By default each queue keeps the one that it
                      has, or gets "<queue>-dlq"; on Kafka, "<topic>-<group>-dlq".
                    maxLength: 249
                    minLength: 1
                    nullable: true
                    type: string
                  retention:
                    description: |-
                      The least time that dead letters are kept, where the broker expires them. It is only ever
                      raised. A new queue gets 14d.
                    maxLength: 14
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                      rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                    - message: must be longer than 0
                      rule: "type(self) == int ? self != 0 : self.matches('[1-9]')"
                type: object
              manage:
                description: Whether settings are written or only checked. Scaling goes on either way.
                properties:
                  broker:
                    default: Enforce
                    description: |-
                      Enforce (the default) writes timeouts and dead-lettering to the broker. Verify reports
                      differences and writes nothing, for queues that another tool such as Terraform owns.
                    enum:
                    - Enforce
                    - Verify
                    type: string
                  workload:
                    default: Enforce
                    description: |-
                      Enforce (the default) writes variables and the grace period to the pod template. Verify reports
                      differences and writes nothing, for templates that Git owns.
                    enum:
                    - Enforce
                    - Verify
                    type: string
                type: object
              mode:
                default: Active
                description: |-
                  Active (the default) scales and enforces. Paused writes to neither the workload nor the broker,
                  and silences backlog alerts. Observe writes only status, and expects another autoscaler.
                enum:
                - Active
                - Paused
                - Observe
                type: string
              scaleTargetRef:
                description: The workload that runs the workers, in this namespace.
                properties:
                  container:
                    description: |-
                      The container that runs the worker. Defaults to the one that the pod template's
                      kubectl.kubernetes.io/default-container annotation names, else the first.
                    maxLength: 63
                    minLength: 1
                    nullable: true
                    type: string
                  kind:
                    default: Deployment
                    description: Deployment (the default) or StatefulSet. It cannot be changed.
                    enum:
                    - Deployment
                    - StatefulSet
                    type: string
                    x-kubernetes-validations:
                    - message: cannot be changed; create another pool for another workload
                      rule: self == oldSelf
                  name:
                    description: The workload's name. It cannot be changed.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    x-kubernetes-validations:
                    - message: cannot be changed; create another pool for another workload
                      rule: self == oldSelf
                required:
                - name
                type: object
              scaling:
                description: How long a message may wait, and how many jobs may run at once.
                properties:
                  budgets:
                    description: |-
                      Ceilings that this pool shares with others. It stays within all of them, and does not grow while
                      one is missing.
                    items:
                      properties:
                        name:
                          description: The name of a ConcurrencyBudget.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                        namespace:
                          description: >-
                            Its namespace. Defaults to the pool's own; a budget elsewhere must allow the
                            pool's.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                        unitsPerJob:
                          description: The units that one job takes, such as its database connections. Defaults to 1.
                          format: uint32
                          maximum: 1000000.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                      required:
                      - name
                      type: object
                    maxItems: 16
                    type: array
                  fallbackReplicas:
                    description: >-
                      The fewest pods to run while the source cannot be read. By default, what runs
                      is held.
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  idleAfter:
                    description: |-
                      How long the last pod outlives the last message. It is never less than the broker's counts can
                      lag. By default it follows from maxWait and from how long pods take to start.
                    maxLength: 14
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                      rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                  maxConcurrency:
                    description: |-
                      The most jobs that may run at once, across all pods: what the database behind them can bear.
                      It beats every floor. 0 stops the pool.
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    type: integer
                  maxWait:
                    description: |-
                      The age that the oldest message must not pass before a worker starts it, such as 90, "90s" or
                      "1h30m". The pool runs the fewest pods that meet it, so a longer wait costs less.
                    maxLength: 14
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                      rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                    - message: must be longer than 0
                      rule: "type(self) == int ? self != 0 : self.matches('[1-9]')"
                  messagesPerReplica:
                    description: >-
                      Also ask for one pod for this many messages, waiting or in flight. The larger
                      demand wins.
                    format: uint32
                    maximum: 1000000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  minReplicas:
                    default: 0
                    description: The fewest pods to run, even with no work. Defaults to 0.
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    type: integer
                  pollInterval:
                    description: |-
                      The time between readings of the broker; stretched when many pools share one. By default under
                      a second, but 5s for Prometheus, and maxWait / 30 (1s to 10s) for SQS, which bills requests.
                    maxLength: 14
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                      rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                    - message: must be longer than 0
                      rule: "type(self) == int ? self != 0 : self.matches('[1-9]')"
                  priority:
                    description: |-
                      When a budget is short, every pool with work gets one pod, and the rest goes to the highest
                      priority, then to the nearest deadline. Defaults to 0.
                    format: int32
                    maximum: 1000000.0
                    minimum: -1000000.0
                    nullable: true
                    type: integer
                  scaleDownDelay:
                    description: |-
                      How long demand must stay lower before pods go; also how long the size is held after the
                      operator starts or adopts the workload. By default it follows from how long pods take to start.
                    maxLength: 14
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                      rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                required:
                - maxConcurrency
                - maxWait
                type: object
              signals:
                description: >-
                  Prometheus queries that tell which pods are busy, and whether the workers'
                  dependency is up.
                nullable: true
                properties:
                  auth:
                    description: A bearer token, or a user and password; and extra headers.
                    nullable: true
                    properties:
                      bearerTokenFrom:
                        description: A bearer token, from a Secret.
                        nullable: true
                        properties:
                          secretKeyRef:
                            description: >-
                              One key of a Secret in the pool's namespace. A trailing newline is not part of
                              the value.
                            properties:
                              key:
                                description: The key that holds the value.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The name of a Secret in the pool's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - secretKeyRef
                        type: object
                      headers:
                        description: Headers to send with every query, such as X-Scope-OrgID.
                        items:
                          properties:
                            name:
                              description: The header's name.
                              maxLength: 128
                              pattern: ^[A-Za-z0-9_.-]+$
                              type: string
                            value:
                              description: The header's value. Use valueFrom for a secret one.
                              maxLength: 2048
                              nullable: true
                              type: string
                            valueFrom:
                              description: The header's value, from a Secret.
                              nullable: true
                              properties:
                                secretKeyRef:
                                  description: >-
                                    One key of a Secret in the pool's namespace. A trailing newline is not part of
                                    the value.
                                  properties:
                                    key:
                                      description: The key that holds the value.
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    name:
                                      description: The name of a Secret in the pool's namespace.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              required:
                              - secretKeyRef
                              type: object
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of value, valueFrom
                            rule: "[has(self.value), has(self.valueFrom)].filter(set, set).size() == 1"
                        maxItems: 16
                        type: array
                      passwordFrom:
                        description: The password for basic authentication, from a Secret.
                        nullable: true
                        properties:
                          secretKeyRef:
                            description: >-
                              One key of a Secret in the pool's namespace. A trailing newline is not part of
                              the value.
                            properties:
                              key:
                                description: The key that holds the value.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The name of a Secret in the pool's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - secretKeyRef
                        type: object
                      username:
                        description: The user for basic authentication.
                        maxLength: 256
                        minLength: 1
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set username and passwordFrom together
                      rule: has(self.username) == has(self.passwordFrom)
                    - message: set bearerTokenFrom or username, not both
                      rule: "!has(self.bearerTokenFrom) || !has(self.username)"
                  busyPods:
                    description: |-
                      PromQL that gives a series with a "pod" label for each worker, above 0 if it is running a job.
                      It is asked only before a scale-in, so that idle pods go first.
                    maxLength: 2048
                    minLength: 1
                    nullable: true
                    type: string
                  dependencyUp:
                    description: |-
                      PromQL that gives one number: 0 while the workers' dependency is down. That opens the circuit
                      breaker, and no pod runs. An answer that is missing or stale counts as up.
                    maxLength: 2048
                    minLength: 1
                    nullable: true
                    type: string
                  scrapeInterval:
                    description: |-
                      How often the queried metrics get a new sample. They are stale after three intervals and 10s.
                      Defaults to 30s, which also suits metrics that are scraped once a minute.
                    maxLength: 14
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                      rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                    - message: must be longer than 0
                      rule: "type(self) == int ? self != 0 : self.matches('[1-9]')"
                  tls:
                    description: A private CA or a client certificate, for https.
                    nullable: true
                    properties:
                      caFrom:
                        description: >-
                          A private CA that signed the server's certificate, in PEM. Certificates are
                          always verified.
                        nullable: true
                        properties:
                          secretKeyRef:
                            description: >-
                              One key of a Secret in the pool's namespace. A trailing newline is not part of
                              the value.
                            properties:
                              key:
                                description: The key that holds the value.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The name of a Secret in the pool's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - secretKeyRef
                        type: object
                      certFrom:
                        description: A client certificate in PEM, for servers that demand one.
                        nullable: true
                        properties:
                          secretKeyRef:
                            description: >-
                              One key of a Secret in the pool's namespace. A trailing newline is not part of
                              the value.
                            properties:
                              key:
                                description: The key that holds the value.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The name of a Secret in the pool's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - secretKeyRef
                        type: object
                      keyFrom:
                        description: The client certificate's private key, in PEM.
                        nullable: true
                        properties:
                          secretKeyRef:
                            description: >-
                              One key of a Secret in the pool's namespace. A trailing newline is not part of
                              the value.
                            properties:
                              key:
                                description: The key that holds the value.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The name of a Secret in the pool's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - secretKeyRef
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set certFrom and keyFrom together
                      rule: has(self.certFrom) == has(self.keyFrom)
                  url:
                    description: |-
                      Prometheus, or a server with its query API, with any path prefix: what comes before /api/v1.
                      A host without a dot is a Service in this namespace.
                    maxLength: 2048
                    pattern: ^https?://
                    type: string
                required:
                - url
                type: object
                x-kubernetes-validations:
                - message: set busyPods, dependencyUp or both
                  rule: has(self.busyPods) || has(self.dependencyUp)
              source:
                description: The queues that the workers read. Set exactly one broker.
                properties:
                  kafka:
                    description: A consumer group, and the Kafka topics that it reads.
                    properties:
                      bootstrapServers:
                        description: |-
                          Brokers to start from, each as host:port; the port defaults to 9092. A host without a dot is a
                          Service in this namespace.
                        items:
                          maxLength: 2048
                          minLength: 1
                          type: string
                        maxItems: 32
                        minItems: 1
                        type: array
                      group:
                        description: >-
                          The workers' group.id. The operator never joins this group, and never commits
                          for it.
                        maxLength: 255
                        minLength: 1
                        type: string
                      offsetReset:
                        description: |-
                          The workers' auto.offset.reset, which Kafka cannot tell: where they start in a partition without
                          a committed offset. Under Latest (the default, as in Kafka) a worker skips what came before it
                          joined, so one pod runs until every partition has an offset.
                        enum:
                        - Earliest
                        - Latest
                        - earliest
                        - latest
                        - null
                        nullable: true
                        type: string
                      sasl:
                        description: A user and password.
                        nullable: true
                        properties:
                          mechanism:
                            description: >-
                              PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512. PLAIN sends the password as it is, so
                              set tls with it.
                            enum:
                            - PLAIN
                            - SCRAM-SHA-256
                            - SCRAM-SHA-512
                            type: string
                          passwordFrom:
                            description: The user's password, from a Secret.
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          username:
                            description: The user's name.
                            maxLength: 256
                            minLength: 1
                            nullable: true
                            type: string
                          usernameFrom:
                            description: The user's name, from a Secret.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                        required:
                        - mechanism
                        - passwordFrom
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of username, usernameFrom
                          rule: "[has(self.username), has(self.usernameFrom)].filter(set, set).size() == 1"
                      tls:
                        description: Turns TLS on. Write {} for a server whose certificate a public CA signed.
                        nullable: true
                        properties:
                          caFrom:
                            description: >-
                              A private CA that signed the server's certificate, in PEM. Certificates are
                              always verified.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          certFrom:
                            description: A client certificate in PEM, for servers that demand one.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          keyFrom:
                            description: The client certificate's private key, in PEM.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: set certFrom and keyFrom together
                          rule: has(self.certFrom) == has(self.keyFrom)
                      topics:
                        description: The topics that the workers read. Their lags are summed.
                        items:
                          maxLength: 249
                          pattern: ^[A-Za-z0-9._-]+$
                          type: string
                        maxItems: 64
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: set
                    required:
                    - bootstrapServers
                    - group
                    - topics
                    type: object
                  prometheus:
                    description: |-
                      Any queue that has a Prometheus exporter. Each query must give one number; no series, several
                      series, NaN, a negative number or stale samples are unknown, never 0.
                    properties:
                      age:
                        description: >-
                          PromQL for the age of the oldest waiting message, in seconds. Without it the
                          age is estimated.
                        maxLength: 2048
                        minLength: 1
                        nullable: true
                        type: string
                      auth:
                        description: A bearer token, or a user and password; and extra headers.
                        nullable: true
                        properties:
                          bearerTokenFrom:
                            description: A bearer token, from a Secret.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          headers:
                            description: Headers to send with every query, such as X-Scope-OrgID.
                            items:
                              properties:
                                name:
                                  description: The header's name.
                                  maxLength: 128
                                  pattern: ^[A-Za-z0-9_.-]+$
                                  type: string
                                value:
                                  description: The header's value. Use valueFrom for a secret one.
                                  maxLength: 2048
                                  nullable: true
                                  type: string
                                valueFrom:
                                  description: The header's value, from a Secret.
                                  nullable: true
                                  properties:
                                    secretKeyRef:
                                      description: >-
                                        One key of a Secret in the pool's namespace. A trailing newline is not part of
                                        the value.
                                      properties:
                                        key:
                                          description: The key that holds the value.
                                          maxLength: 253
                                          minLength: 1
                                          type: string
                                        name:
                                          description: The name of a Secret in the pool's namespace.
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                          type: string
                                      required:
                                      - key
                                      - name
                                      type: object
                                  required:
                                  - secretKeyRef
                                  type: object
                              required:
                              - name
                              type: object
                              x-kubernetes-validations:
                              - message: set exactly one of value, valueFrom
                                rule: "[has(self.value), has(self.valueFrom)].filter(set, set).size() == 1"
                            maxItems: 16
                            type: array
                          passwordFrom:
                            description: The password for basic authentication, from a Secret.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          username:
                            description: The user for basic authentication.
                            maxLength: 256
                            minLength: 1
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set username and passwordFrom together
                          rule: has(self.username) == has(self.passwordFrom)
                        - message: set bearerTokenFrom or username, not both
                          rule: "!has(self.bearerTokenFrom) || !has(self.username)"
                      completed:
                        description: "PromQL for the jobs ever finished: a counter, not a rate. The job time is learned from it."
                        maxLength: 2048
                        minLength: 1
                        nullable: true
                        type: string
                      deadLetters:
                        description: PromQL for the messages that have failed for good.
                        maxLength: 2048
                        minLength: 1
                        nullable: true
                        type: string
                      depth:
                        description: PromQL for the messages that wait for a worker.
                        maxLength: 2048
                        minLength: 1
                        type: string
                      inFlight:
                        description: |-
                          PromQL for the messages that workers hold. Without it running jobs cannot be seen, so the last
                          pod stays for worker.timeout after the last sign of work.
                        maxLength: 2048
                        minLength: 1
                        nullable: true
                        type: string
                      scrapeInterval:
                        description: |-
                          How often the queried metrics get a new sample. They are stale after three intervals and 10s.
                          Defaults to 30s, which also suits metrics that are scraped once a minute.
                        maxLength: 14
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                          rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                        - message: must be longer than 0
                          rule: "type(self) == int ? self != 0 : self.matches('[1-9]')"
                      tls:
                        description: A private CA or a client certificate, for https.
                        nullable: true
                        properties:
                          caFrom:
                            description: >-
                              A private CA that signed the server's certificate, in PEM. Certificates are
                              always verified.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          certFrom:
                            description: A client certificate in PEM, for servers that demand one.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          keyFrom:
                            description: The client certificate's private key, in PEM.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: set certFrom and keyFrom together
                          rule: has(self.certFrom) == has(self.keyFrom)
                      url:
                        description: |-
                          Prometheus, or a server with its query API, with any path prefix: what comes before /api/v1.
                          A host without a dot is a Service in this namespace.
                        maxLength: 2048
                        pattern: ^https?://
                        type: string
                    required:
                    - depth
                    - url
                    type: object
                  rabbitmq:
                    description: Queues in one virtual host of RabbitMQ, which must have the management plugin.
                    properties:
                      managementURL:
                        description: |-
                          The management API, with any path prefix. Defaults to the AMQP URL's host on port 15672, or
                          15671 with amqps. It is called with the AMQP URL's user and password, unless it has its own.
                        maxLength: 2048
                        nullable: true
                        pattern: ^https?://
                        type: string
                      queues:
                        description: The queues that the workers read. Their counts are summed.
                        items:
                          maxLength: 240
                          minLength: 1
                          type: string
                        maxItems: 64
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: set
                      tls:
                        description: A private CA or a client certificate, for amqps and https.
                        nullable: true
                        properties:
                          caFrom:
                            description: >-
                              A private CA that signed the server's certificate, in PEM. Certificates are
                              always verified.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          certFrom:
                            description: A client certificate in PEM, for servers that demand one.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          keyFrom:
                            description: The client certificate's private key, in PEM.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: set certFrom and keyFrom together
                          rule: has(self.certFrom) == has(self.keyFrom)
                      url:
                        description: |-
                          The AMQP URL, such as amqp://rabbitmq/prod. Its path is the virtual host. A host without a dot
                          is a Service in this namespace. Several URLs, separated by ";", are nodes to fail over between.
                          Use urlFrom for a URL that holds a password.
                        maxLength: 2048
                        nullable: true
                        pattern: ^(amqps?|pyamqp|librabbitmq)://
                        type: string
                      urlFrom:
                        description: >-
                          The AMQP URL, from a Secret. Its user needs the monitoring tag, and policymaker
                          to enforce.
                        nullable: true
                        properties:
                          secretKeyRef:
                            description: >-
                              One key of a Secret in the pool's namespace. A trailing newline is not part of
                              the value.
                            properties:
                              key:
                                description: The key that holds the value.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The name of a Secret in the pool's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - secretKeyRef
                        type: object
                    required:
                    - queues
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of url, urlFrom
                      rule: "[has(self.url), has(self.urlFrom)].filter(set, set).size() == 1"
                  redis:
                    description: "Lists in one database of Redis: plain ones, or Celery's queues."
                    properties:
                      keyPrefix:
                        description: Goes before every key, as Celery's global_keyprefix does.
                        maxLength: 240
                        nullable: true
                        type: string
                      layout:
                        description: |-
                          List: a queue is one list. Celery: it is a list for each priority, and a share of the store of
                          unacknowledged tasks. Defaults to Celery if that is worker.framework, else to List.
                        enum:
                        - List
                        - Celery
                        - null
                        nullable: true
                        type: string
                      prioritySteps:
                        description: >-
                          Celery's transport option priority_steps, if the app sets it. Defaults to 0, 3,
                          6 and 9.
                        items:
                          format: uint32
                          maximum: 255.0
                          minimum: 0.0
                          type: integer
                        maxItems: 32
                        minItems: 1
                        nullable: true
                        type: array
                        x-kubernetes-list-type: set
                      processingSuffix:
                        description: |-
                          For layout List, where a worker moves each job to the list "<queue><suffix>" until it is done.
                          Those jobs then count as in flight. Without it, running jobs cannot be seen.
                        maxLength: 64
                        minLength: 1
                        nullable: true
                        type: string
                      queues:
                        description: The lists, or Celery's queues, that the workers read. Their counts are summed.
                        items:
                          maxLength: 240
                          minLength: 1
                          type: string
                        maxItems: 64
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: set
                      sentinel:
                        description: |-
                          Finds the master through Sentinel. The URL's host is then a Sentinel, on port 26379 by default,
                          and its user, password and database are the master's.
                        nullable: true
                        properties:
                          addresses:
                            description: More Sentinels to ask, each as host or host:port.
                            items:
                              maxLength: 260
                              minLength: 1
                              type: string
                            maxItems: 8
                            nullable: true
                            type: array
                          masterName:
                            description: The name under which the Sentinels watch the master.
                            maxLength: 240
                            minLength: 1
                            type: string
                          passwordFrom:
                            description: The Sentinels' own password, if they demand one.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          username:
                            description: The Sentinels' own ACL user, if they have one.
                            maxLength: 240
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - masterName
                        type: object
                      separator:
                        description: Celery's transport option sep, if the app sets it.
                        maxLength: 16
                        minLength: 1
                        nullable: true
                        type: string
                      tls:
                        description: A private CA or a client certificate, for rediss. It serves the Sentinels too.
                        nullable: true
                        properties:
                          caFrom:
                            description: >-
                              A private CA that signed the server's certificate, in PEM. Certificates are
                              always verified.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          certFrom:
                            description: A client certificate in PEM, for servers that demand one.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                          keyFrom:
                            description: The client certificate's private key, in PEM.
                            nullable: true
                            properties:
                              secretKeyRef:
                                description: >-
                                  One key of a Secret in the pool's namespace. A trailing newline is not part of
                                  the value.
                                properties:
                                  key:
                                    description: The key that holds the value.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of a Secret in the pool's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                            required:
                            - secretKeyRef
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: set certFrom and keyFrom together
                          rule: has(self.certFrom) == has(self.keyFrom)
                      url:
                        description: |-
                          The URL, such as redis://redis:6379/0, or rediss:// for TLS. Its path is the database. A host
                          without a dot is a Service in this namespace. Use urlFrom for a URL that holds a password.
                          A failover list, such as redis://a;redis://b, is accepted.
                        maxLength: 2048
                        nullable: true
                        pattern: ^(rediss?|valkeys?|sentinel)://
                        type: string
                      urlFrom:
                        description: The URL, from a Secret.
                        nullable: true
                        properties:
                          secretKeyRef:
                            description: >-
                              One key of a Secret in the pool's namespace. A trailing newline is not part of
                              the value.
                            properties:
                              key:
                                description: The key that holds the value.
                                maxLength: 253
                                minLength: 1
                                type: string
                              name:
                                description: The name of a Secret in the pool's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - secretKeyRef
                        type: object
                      visibilityTimeout:
                        description: |-
                          Celery's transport option visibility_timeout, if the app sets it. Defaults to 1h. Only the app
                          can change it; the operator checks that it covers the time for which a task may be held.
                        maxLength: 14
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                          rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                        - message: must be longer than 0
                          rule: "type(self) == int ? self != 0 : self.matches('[1-9]')"
                    required:
                    - queues
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of url, urlFrom
                      rule: "[has(self.url), has(self.urlFrom)].filter(set, set).size() == 1"
                  sqs:
                    description: Amazon SQS queues in one region.
                    properties:
                      cloudWatch:
                        description: |-
                          Also read CloudWatch, once a minute: the age of the oldest message and of the oldest dead letter
                          and, if maxWait is 10m or more, counters. AWS bills each metric read. Defaults to false.
                        type: boolean
                      credentialsSecretRef:
                        description: |-
                          A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and optionally AWS_SESSION_TOKEN. Without
                          it the operator's own identity is used, in the namespaces of its --identity-namespaces flag.
                        nullable: true
                        properties:
                          name:
                            description: The name of a Secret in the pool's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      endpoint:
                        description: >-
                          The URL of an SQS-compatible server or a VPC endpoint. It needs
                          credentialsSecretRef.
                        maxLength: 2048
                        nullable: true
                        pattern: ^https?://
                        type: string
                      messageGroups:
                        description: |-
                          For FIFO queues: the most message groups that have work at once, over all the queues. A group runs
                          one job at a time, so no more pods start than the groups can occupy. SQS cannot count them.
                        format: uint32
                        maximum: 1000000.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      queues:
                        description: >-
                          The queues that the workers read, each a URL, an ARN or a name. Their counts
                          are summed.
                        items:
                          maxLength: 512
                          minLength: 1
                          type: string
                        maxItems: 64
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: set
                      region:
                        description: |-
                          The AWS region. Defaults to the one in the queues' URLs or ARNs, else AWS_REGION in the Secret,
                          else the operator's own.
                        maxLength: 32
                        nullable: true
                        pattern: ^[a-z0-9-]+$
                        type: string
                      roleARN:
                        description: |-
                          An IAM role to assume. The pool's namespace is sent as the external ID, so that the role's
                          trust policy can limit it to one namespace.
                        maxLength: 2048
                        nullable: true
                        pattern: ^arn:[a-z-]+:iam::[0-9]{12}:role/
                        type: string
                    required:
                    - queues
                    type: object
                    x-kubernetes-validations:
                    - message: "endpoint needs credentialsSecretRef: the operator never sends its own identity to a pool's endpoint"
                      rule: "!has(self.endpoint) || has(self.credentialsSecretRef)"
                    - message: messageGroups is for FIFO queues only, whose names end in .fifo
                      rule: "!has(self.messageGroups) || self.queues.all(queue, queue.endsWith('.fifo') || queue.endsWith('.fifo/'))"
                type: object
                x-kubernetes-validations:
                - message: set exactly one of kafka, prometheus, rabbitmq, redis, sqs
                  rule: "[has(self.kafka), has(self.prometheus), has(self.rabbitmq), has(self.redis), has(self.sqs)].filter(set, set).size() == 1"
              subscribe:
                description: |-
                  The exchange or topic whose events this pool gets its own copy of. They go to the first of its
                  queues, which is created if it does not exist.
                nullable: true
                properties:
                  exchange:
                    description: "On RabbitMQ: the exchange, which must exist."
                    maxLength: 255
                    minLength: 1
                    nullable: true
                    type: string
                  queueType:
                    description: |-
                      On RabbitMQ: Quorum (the default) or Classic, for a queue that has to be created. A worker that
                      declares the queue too must ask for the same type.
                    enum:
                    - Quorum
                    - Classic
                    - null
                    nullable: true
                    type: string
                  rawMessageDelivery:
                    description: |-
                      On SQS: true delivers an event's own body, and false an SNS envelope around it. Unset, an existing
                      subscription keeps its format and a new one is raw. Raw delivery fails for an event with over 10
                      attributes, which goes to the dead-letter queue; where SNS cannot use that queue, this must be set.
                    nullable: true
                    type: boolean
                  routingKeys:
                    description: |-
                      On RabbitMQ: the keys to bind with. By default the queue keeps the bindings that it has to this
                      exchange, or gets "#". A binding is never removed.
                    items:
                      maxLength: 255
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: set
                  topic:
                    description: "On SQS: the ARN of an SNS topic. On Kafka: one of the source's topics."
                    maxLength: 512
                    minLength: 1
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of exchange, topic
                  rule: "[has(self.exchange), has(self.topic)].filter(set, set).size() == 1"
              worker:
                description: >-
                  How the workers behave. Broker timeouts, prefetch and the grace period follow
                  from this.
                properties:
                  ackMode:
                    description: |-
                      Late: a message is acknowledged after its job. Early: before it, so that running jobs are
                      invisible to the broker. Defaults to Early with framework Celery, else Late.
                    enum:
                    - Late
                    - Early
                    - null
                    nullable: true
                    type: string
                  concurrency:
                    description: >-
                      The jobs that one pod runs at once. Defaults to 1; required with framework
                      Celery.
                    format: uint32
                    maximum: 65535.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  envNames:
                    description: >-
                      Your own names for the variables that carry these settings. Only those named
                      are set.
                    nullable: true
                    properties:
                      concurrency:
                        description: Receives the jobs that one pod runs at once.
                        maxLength: 253
                        nullable: true
                        pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                        type: string
                      maxAttempts:
                        description: Receives the deliveries after which a message is a dead letter.
                        maxLength: 253
                        nullable: true
                        pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                        type: string
                      pollIntervalMillis:
                        description: |-
                          Receives how long a worker may hold a message, in milliseconds: Kafka's max.poll.interval.ms.
                          A longer value that is there already is left alone.
                        maxLength: 253
                        nullable: true
                        pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                        type: string
                      prefetch:
                        description: Receives the messages that one pod may hold.
                        maxLength: 253
                        nullable: true
                        pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                        type: string
                      prefetchPerConsumer:
                        description: >-
                          Receives prefetch divided by concurrency, for frameworks that count it for each
                          consumer.
                        maxLength: 253
                        nullable: true
                        pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                        type: string
                      timeoutSeconds:
                        description: Receives the job timeout, in seconds.
                        maxLength: 253
                        nullable: true
                        pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                        type: string
                    type: object
                  framework:
                    description: |-
                      Which environment variables carry these settings to the worker: Celery's own, or Generic
                      (WORKERPOOL_*). Defaults to Generic if prefetch is set and envNames is not; else none are set.
                    enum:
                    - Celery
                    - Generic
                    - null
                    nullable: true
                    type: string
                  prefetch:
                    description: |-
                      The messages that one pod may hold, running ones included. More than concurrency saves round
                      trips, but lengthens the broker's timeout. Defaults to the least that the framework allows.
                    format: uint32
                    maximum: 65535.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  timeout:
                    description: |-
                      The longest that one job may run, such as 45, "45s" or "2h". The broker's timeout and the pod's
                      grace period are made to cover it, and a framework's hard limit is set to exactly this.
                    maxLength: 14
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                      rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                    - message: must be longer than 0
                      rule: "type(self) == int ? self != 0 : self.matches('[1-9]')"
                  typicalDuration:
                    description: A first guess at how long a job takes, used until that has been measured.
                    maxLength: 14
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: "must be a duration such as 90, 90s, 1h30m or 14d (units: ms, s, m, h, d)"
                      rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]+|([0-9]+(ms|[smhd]))+)$')"
                    - message: must be longer than 0
                      rule: "type(self) == int ? self != 0 : self.matches('[1-9]')"
                required:
                - timeout
                type: object
                x-kubernetes-validations:
                - message: >-
                    prefetch counts running jobs too, so it must be at least concurrency, and never
                    0 (unlimited)
                  rule: "!has(self.prefetch) || self.prefetch >= (has(self.concurrency) ? self.concurrency : 1)"
                - message: >-
                    concurrency is required with framework Celery, which otherwise runs one job for
                    each CPU of the node
                  rule: "!has(self.framework) || self.framework != 'Celery' || has(self.concurrency)"
            required:
            - scaleTargetRef
            - scaling
            - source
            - worker
            type: object
            x-kubernetes-validations:
            - message: >-
                scaling.maxConcurrency is below worker.concurrency, so not even one pod fits;
                raise it, or set 0 to stop the pool
              rule: >-
                self.scaling.maxConcurrency == 0 || !has(self.worker.concurrency) ||
                self.scaling.maxConcurrency >= self.worker.concurrency
            - message: >-
                in source.redis, separator, prioritySteps and visibilityTimeout need layout
                Celery, and processingSuffix needs layout List
              rule: "!has(self.source.redis) || ((has(self.source.redis.layout) ? self.source.redis.layout == 'Celery' : has(self.worker.framework) && self.worker.framework == 'Celery') ? !has(self.source.redis.processingSuffix) : !has(self.source.redis.separator) && !has(self.source.redis.prioritySteps) && !has(self.source.redis.visibilityTimeout))"
            - message: subscribe takes an exchange on RabbitMQ, and a topic on other brokers
              rule: "!has(self.subscribe) || has(self.subscribe.exchange) == has(self.source.rabbitmq)"
            - message: >-
                subscribe.topic must be the ARN of an SNS topic, such as
                arn:aws:sns:eu-west-1:123456789012:events
              rule: "!has(self.subscribe) || !has(self.subscribe.topic) || !has(self.source.sqs) || self.subscribe.topic.matches('^arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[-_.A-Za-z0-9]+$')"
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw, what it decided, and why.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready means "correctly set up". Each concern has a condition of its own.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              defaultDeadLetterTopics:
                additionalProperties:
                  type: string
                description: >-
                  On Kafka, the dead-letter topic of each topic where deadLetter.name is unset.
                  An entry never changes.
                nullable: true
                type: object
              desiredReplicas:
                description: >-
                  The replicas that the operator wants. In modes Paused and Observe this is only
                  advice.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              learned:
                description: What has been measured about the pool. It is the starting point after a restart.
                nullable: true
                properties:
                  arrivalRate:
                    description: Messages that arrive each second.
                    format: double
                    nullable: true
                    type: number
                  jobSeconds:
                    description: The mean time of a job, in seconds.
                    format: double
                    nullable: true
                    type: number
                  startupSeconds:
                    description: The time from creating a pod until it is ready, in seconds.
                    format: double
                    nullable: true
                    type: number
                type: object
              observation:
                description: The last reading of the source. It is absent while the source cannot be read.
                nullable: true
                properties:
                  ageQuality:
                    description: >-
                      Measured if the broker gave that time; Estimated if it comes from the history
                      of counts.
                    enum:
                    - Measured
                    - Estimated
                    - null
                    nullable: true
                    type: string
                  arrivalRate:
                    description: Messages that arrive each second.
                    format: double
                    nullable: true
                    type: number
                  backlogGrowth:
                    description: By how many messages the backlog grows each second.
                    format: double
                    nullable: true
                    type: number
                  deadLetterRate:
                    description: New dead letters each second, over the last five minutes.
                    format: double
                    nullable: true
                    type: number
                  deadLetters:
                    description: Messages in the dead-letter queues.
                    format: uint64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  delayed:
                    description: Messages that are not due yet.
                    format: uint64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  drainSeconds:
                    description: >-
                      The seconds until the backlog is gone. It is absent if the backlog does not
                      drain.
                    format: double
                    nullable: true
                    type: number
                  inFlight:
                    description: Messages that workers hold and have not acknowledged.
                    format: uint64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  oldestArrivedAt:
                    description: When the oldest waiting message arrived.
                    format: date-time
                    nullable: true
                    type: string
                  oldestDeadLetterAt:
                    description: >-
                      When the oldest dead letter was sent, if the broker says. Else when it was seen
                      to arrive.
                    format: date-time
                    nullable: true
                    type: string
                  ready:
                    description: Messages that wait for a worker.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  redeliveryRate:
                    description: Deliveries after a message's first, each second, over the last five minutes.
                    format: double
                    nullable: true
                    type: number
                  throughput:
                    description: Jobs that finish each second.
                    format: double
                    nullable: true
                    type: number
                required:
                - ready
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              reason:
                description: The reason for the last decision, as one sentence.
                nullable: true
                type: string
              replicas:
                description: The replicas that the workload is set to.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              settings:
                default: []
                description: Each derived setting, and how far it is in effect.
                items:
                  properties:
                    detail:
                      description: The value and, if it is not in effect, the cure.
                      type: string
                    name:
                      description: Which setting this is.
                      type: string
                    state:
                      description: |-
                        In effect: Enforced (kept so by the operator), Verified (seen to be so), Injected (handed to the
                        worker, not confirmed). Unsupported: the broker cannot do it. Not in effect: Differs, Contested
                        (another writer wants otherwise), Refused (the write failed).
                      enum:
                      - Enforced
                      - Verified
                      - Injected
                      - Unsupported
                      - Differs
                      - Contested
                      - Refused
                      type: string
                  required:
                  - detail
                  - name
                  - state
                  type: object
                type: array
            type: object
        required:
        - spec
        title: WorkerPool
        type: object
    served: true
    storage: true
    subresources:
      status: {}

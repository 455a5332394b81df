apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "workerpool.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- $kind := .Values.watchNamespaces | empty | ternary "ClusterRole" "Role" }}
{{- range $namespace := .Values.watchNamespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "workerpool.globalName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "workerpool.labels" $ | nindent 4 }}
rules:
  - apiGroups: [workerpool.dev]
    resources: [workerpools, concurrencybudgets]
    verbs: [get, list, watch]
  - apiGroups: [workerpool.dev]
    resources: [workerpools/status, concurrencybudgets/status]
    verbs: [patch]
  # Variables and the grace period; the marks; pausing a rollout.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get, list, watch, patch]
  - apiGroups: [apps]
    resources: [deployments/scale, statefulsets/scale, replicasets/scale]
    verbs: [patch]
  # The patch corrects an annotation that can stop a rollout.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get, list, patch]
  # The patch sets a busy pod's deletion cost.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # Alert rules.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [monitoring.coreos.com]
    resources: [prometheusrules]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "workerpool.globalName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "workerpool.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "workerpool.globalName" $ }}
subjects: {{- include "workerpool.subject" $ | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "workerpool.metadata" . | nindent 2 }}
rules:
  # A create cannot be limited by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "workerpool.name" . }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "workerpool.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "workerpool.name" . }}
subjects: {{- include "workerpool.subject" . | nindent 2 }}
{{- if and .Values.aggregateRoles (empty .Values.watchNamespaces) }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "workerpool.globalName" $ }}.{{ $role }}
  labels:
    {{- include "workerpool.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [workerpool.dev]
    resources: [workerpools, concurrencybudgets]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}

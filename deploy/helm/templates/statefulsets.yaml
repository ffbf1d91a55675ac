{{- range include "felix-fila.brokers" . | fromYaml }}
{{- $_ := set . "root" $ }}
{{- $secrets := dict "tls" ($.Values.tls.existingSecret | default (print $.Release.Name "-tls")) }}
{{- if eq .kind "fila" }}
{{- $_ = set $secrets "node-tls" ($.Values.tls.existingNodeSecret | default (print $.Release.Name "-node-tls")) }}
{{- if $.Values.auth.enabled }}
{{- $_ = set $secrets "sqs" ($.Values.auth.existingSqsSecret | default (print $.Release.Name "-sqs")) }}
{{- end }}
{{- else if .values.controlPlane.keySecret }}
{{- $_ = set $secrets "control-plane" .values.controlPlane.keySecret }}
{{- end }}
{{- with .values.tokenSecret }}
{{- $_ = set $secrets "token" . }}
{{- end }}
{{- $hasAdminKey := and $.Values.auth.enabled $.Values.auth.bootstrap }}
{{- if $hasAdminKey }}
{{- $_ = set $secrets "auth" ($.Values.auth.existingSecret | default (print $.Release.Name "-auth")) }}
{{- end }}
{{- $etc := print "/etc/" .kind }}
{{- $prefix := upper .kind }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "felix-fila.labels" . | nindent 4 }}
spec:
  serviceName: {{ .name }}-nodes
  replicas: {{ .values.replicas }}
  # A pod's ordinal is its node id.
  ordinals: {start: 1}
  # No node is ready without a quorum, so none may wait for another to be ready first.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {{ toJson .selector }}
  template:
    metadata:
      labels: {{ toJson .selector }}
      annotations:
        checksum/settings: {{ include (printf "felix-fila.%s.file" .kind) . | sha256sum }}
        {{- with .values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext: {{ toJson $.Values.podSecurityContext }}
      {{- with $.Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- range $key, $value := pick .values "nodeSelector" "tolerations" "topologySpreadConstraints" "priorityClassName" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" .selector) }}
      affinity:
        podAntiAffinity:
          {{- if eq .values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution: [{{ toJson $apart }}]
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 100, podAffinityTerm: {{ toJson $apart }}}
          {{- end }}
      containers:
        - name: {{ .kind }}
          image: {{ printf "%s:%s" .values.image.repository (.values.image.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .values.image.pullPolicy }}
          args: [serve, --config, {{ $etc }}/config/{{ .file }}]
          env:
            - name: POD_INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            {{- if eq .kind "fila" }}
            - {name: FILA_CLUSTER_NODE_ID, value: $(POD_INDEX)}
            {{- end }}
            {{- if or (eq .kind "fila") (include "felix-fila.controlPlane" $) }}
            - name: {{ .addrPrefix }}_ADVERTISE_ADDR
              value: {{ .name }}-$(POD_INDEX).{{ .domain }}:{{ (first .clientPorts).port }}
            {{- if .values.external.addr }}
            - {name: {{ .addrPrefix }}_EXTERNAL_ADDR, value: {{ quote .values.external.addr }}}
            {{- end }}
            {{- end }}
            {{- with (.values.nats).externalAddr }}
            - {name: FELIX_NATS_ADVERTISE_ADDR, value: {{ quote . }}}
            {{- end }}
            # For the command line under `kubectl exec`.
            - name: {{ $prefix }}_ADDR
              value: {{ .name }}-$(POD_INDEX).{{ .domain }}:{{ (first .clientPorts).port }}
            - {name: {{ $prefix }}_CA, value: {{ $etc }}/tls/ca.crt}
            {{- if $hasAdminKey }}
            - {name: {{ $prefix }}_API_KEY_FILE, value: {{ $etc }}/auth/admin-key}
            {{- end }}
            {{- with .values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            {{- range concat .clientPorts .innerPorts }}
            - {name: {{ .name }}, containerPort: {{ .port }}, protocol: {{ .protocol }}}
            {{- end }}
          readinessProbe:
            httpGet: {path: /ready, port: {{ .healthPort }}}
            periodSeconds: 2
            timeoutSeconds: 2
          # /live does not depend on a quorum, so the loss of one restarts nobody.
          livenessProbe:
            httpGet: {path: /live, port: {{ .healthPort }}}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- include "felix-fila.resources" . | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/{{ .kind }}}
            {{- range keys $secrets | sortAlpha | concat (list "config") }}
            - {name: {{ . }}, mountPath: {{ $etc }}/{{ . }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .name }}}}
        {{- range $volume, $secret := $secrets }}
        - {name: {{ $volume }}, secret: {secretName: {{ quote $secret }}, defaultMode: 288}} # 0440
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .values.storage.size }}}
{{- if gt (int .values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "felix-fila.labels" . | nindent 4 }}
spec:
  # Also with five nodes, because a queue is kept by three.
  maxUnavailable: 1
  selector:
    matchLabels: {{ toJson .selector }}
{{- end }}
{{- end }}

fila:
  enabled: true
  # The tag defaults to the chart's appVersion.
  image: {repository: fila, tag: "", pullPolicy: IfNotPresent}
  # Changing this on a running release is refused, with the steps to take.
  replicas: 3
  # One of those steps is to repeat the new number here.
  confirmReplicas: 0
  # Any section of fila.toml. Sizes and durations need a unit. A change rolls the pods.
  settings:
    server: {max_inflight: 128MiB}
    storage: {cache_size: 64MiB}
  # For the process, its buffers and the backlog, which may come to about 1.3 million messages.
  memoryHeadroom: 832Mi
  storage: {size: 10Gi, className: ""}
  # Memory is set to the budgets above plus memoryHeadroom. A limit given here wins, but one that
  # the budgets do not fit in is refused.
  resources:
    requests: {cpu: 500m}
  service:
    type: ClusterIP
    annotations: {}
  # With `addr`, each pod gets a Service of its own, for clients outside Kubernetes.
  external:
    # Such as fila-$(POD_INDEX).example.com:5555. List the names in tls.extraNames.
    addr: ""
    type: LoadBalancer
    annotations: {}
  # `required` never puts two pods on one machine.
  antiAffinity: preferred
  env: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  topologySpreadConstraints: []
  priorityClassName: ""

felix:
  enabled: true
  image: {repository: felix, tag: "", pullPolicy: IfNotPresent}
  # More than one needs a control plane: this release's Fila, or controlPlane.url.
  replicas: 3
  controlPlane:
    # The HTTP address of a Fila outside this release. It is checked against the ca.crt of `tls`.
    # For durable streams, that Fila's client port must be within reach too.
    url: ""
    # A Secret whose `api-key` has the grants broker:*, publish:*, subscribe:*, group:* and cache:*.
    # Without it, the admin key is used.
    keySecret: ""
  nats:
    # Serve NATS clients on port 4222 of the pods and their Services.
    enabled: false
    # For clients outside Kubernetes, such as felix-$(POD_INDEX).example.com:4222. It adds the port
    # to the Services of external.addr, and all NATS clients are told it in place of the pods' names.
    externalAddr: ""
  # A Secret whose `token-secret` has at least 32 bytes. Tokens that are signed with it are let in.
  tokenSecret: ""
  # Any key of Felix's configuration. Sizes are numbers of bytes. A change rolls the pods.
  settings:
    pub_inflight_bytes: 67108864
    subscriber_total_bytes: 268435456
    replay_total_bytes: 67108864
    cache_max_bytes: 134217728
  # For the process, and what QUIC holds for each connection.
  memoryHeadroom: 512Mi
  # Only the runtime store and the last view of the cluster are kept.
  storage: {size: 1Gi, className: ""}
  # Memory is set to the budgets above plus memoryHeadroom. A limit given here wins, but one that
  # the budgets do not fit in is refused.
  resources:
    requests: {cpu: 500m}
  service:
    type: ClusterIP
    annotations: {}
  # With `addr`, each pod gets a Service of its own, for clients outside Kubernetes.
  external:
    # Such as felix-$(POD_INDEX).example.com:5000. List the names in tls.extraNames.
    addr: ""
    type: LoadBalancer
    annotations: {}
  # `required` never puts two pods on one machine.
  antiAffinity: preferred
  env: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  topologySpreadConstraints: []
  priorityClassName: ""

auth:
  enabled: true
  # A Secret with `admin-key`. Without it, the chart makes one.
  existingSecret: ""
  # Whether that key is accepted. Turn it off once you have made keys of your own.
  bootstrap: true
  # A Secret with `master-key`, from which SQS credentials are derived. Without it, the chart makes one.
  existingSqsSecret: ""

# Certificates come from existing Secrets, or else cert-manager, or else the chart makes them.
tls:
  # For clients: a Secret with tls.crt, tls.key and ca.crt.
  existingSecret: ""
  # The same for Fila's nodes among themselves, from a CA that signs nothing else.
  existingNodeSecret: ""
  certManager:
    enabled: false
    # Signs the certificate for clients. Without it, the chart declares a CA.
    issuerRef: {}
  # Further DNS names of the certificate for clients.
  extraNames: []

serviceMonitor:
  enabled: false
  interval: 30s
  # A Secret whose `api-key` has the grant metrics:*. Without it, Fila gives totals over its queues.
  keySecret: ""
  labels: {}

imagePullSecrets: []
clusterDomain: cluster.local

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

felix: {enabled: false}
auth: {enabled: false}
fila:
  replicas: 5
  antiAffinity: required
  storage: {size: 200Gi, className: fast}
  settings:
    server: {max_inflight: 1GB, max_connections: 1000000}
    scheduler: {command_channel_capacity: 10000000}
    telemetry: {log_format: json, trace_sample_ratio: 0.0000001, service_name: 'fila "eu"'}
  resources:
    limits: {memory: 4Gi}
  nodeSelector: {disk: ssd}
  tolerations: [{key: dedicated, operator: Exists}]

fila: {enabled: false}
felix:
  replicas: 1
  service: {type: LoadBalancer}
  nats: {enabled: true}
  settings:
    cache_max_bytes: 8589934592
    subscriber_queue_policy: block
    subscriber_lane_queue_policy: block
    ack_on_commit: true
  env: [{name: FELIX_INITIAL_MTU, value: "1400"}]

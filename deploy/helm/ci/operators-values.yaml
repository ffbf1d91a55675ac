tls:
  certManager:
    enabled: true
    issuerRef: {kind: ClusterIssuer, name: company-ca}
  extraNames: [queue.example.com]
serviceMonitor:
  enabled: true
  keySecret: our-metrics-key
  labels: {release: prometheus}

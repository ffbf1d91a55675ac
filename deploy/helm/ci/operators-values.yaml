tls:
  certManager:
    enabled: true
    issuerRef: {kind: ClusterIssuer, name: company-ca}
  extraNames: [queue.example.com]
serviceMonitor:
  enabled: true
  labels: {release: prometheus}

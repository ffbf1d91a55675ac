auth: {existingSecret: our-auth, existingSqsSecret: our-sqs}
tls: {existingSecret: our-tls, existingNodeSecret: our-node-tls}
fila: {replicas: 1}
felix:
  controlPlane: {keySecret: our-broker-key}
  tokenSecret: our-token-secret
  nats: {enabled: true, externalAddr: "felix-$(POD_INDEX).example.com:4222"}
  external:
    addr: felix-$(POD_INDEX).example.com:5000
    annotations: {external-dns.alpha.kubernetes.io/hostname: felix-$(POD_INDEX).example.com}

# Three Fila nodes and three Felix brokers, with TLS and keys. docs/docker.md has the variables.
#
#   ./secrets.sh
#   docker compose -f cluster.yml up -d
#   . secrets/env
#
# `--profile monitoring` adds Prometheus.

x-container: &container
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-fila: &fila
  <<: *container
  image: fila:${IMAGE_TAG:-0.1.0}
  build: {context: ../.., dockerfile: deploy/Dockerfile, target: fila}
  secrets: [ca.crt, server.crt, server.key, node-ca.crt, node.crt, node.key, admin.key, sqs-master.key]

x-fila-environment: &fila-environment
  FILA_CLUSTER_LISTEN_ADDR: 0.0.0.0:5557
  FILA_CLUSTER_PEERS: 1=fila-1:5557,2=fila-2:5557,3=fila-3:5557
  FILA_CLUSTER_CERT_FILE: /run/secrets/node.crt
  FILA_CLUSTER_KEY_FILE: /run/secrets/node.key
  FILA_CLUSTER_CA_FILE: /run/secrets/node-ca.crt
  FILA_TLS_CERT_FILE: /run/secrets/server.crt
  FILA_TLS_KEY_FILE: /run/secrets/server.key
  FILA_AUTH_ENABLED: "true"
  FILA_AUTH_BOOTSTRAP_APIKEY_FILE: /run/secrets/admin.key
  FILA_AUTH_SQS_MASTER_KEY_FILE: /run/secrets/sqs-master.key
  # For the command line inside the container.
  FILA_CA: /run/secrets/ca.crt
  FILA_API_KEY_FILE: /run/secrets/admin.key

x-felix: &felix
  <<: *container
  image: felix:${IMAGE_TAG:-0.1.0}
  build: {context: ../.., dockerfile: deploy/Dockerfile, target: felix}
  secrets: [ca.crt, server.crt, server.key, admin.key]
  depends_on: [fila-1, fila-2, fila-3]

x-felix-environment: &felix-environment
  FELIX_HTTP_BIND: 0.0.0.0:8081
  FELIX_TLS_CERT_FILE: /run/secrets/server.crt
  FELIX_TLS_KEY_FILE: /run/secrets/server.key
  FELIX_AUTH_ENABLED: "true"
  FELIX_AUTH_BOOTSTRAP_APIKEY_FILE: /run/secrets/admin.key
  FELIX_CONTROLPLANE_URL: https://fila-1:5556,https://fila-2:5556,https://fila-3:5556
  FELIX_PEER_CA_FILE: /run/secrets/ca.crt
  FELIX_CONTROLPLANE_CA_FILE: /run/secrets/ca.crt
  FELIX_CONTROLPLANE_API_KEY_FILE: /run/secrets/admin.key
  # For the command line inside the container.
  FELIX_CA: /run/secrets/ca.crt
  FELIX_API_KEY_FILE: /run/secrets/admin.key

# The health checks come with the images.
services:
  fila-1:
    <<: *fila
    environment:
      <<: *fila-environment
      FILA_CLUSTER_NODE_ID: "1"
      FILA_SERVER_ADVERTISE_ADDR: fila-1:5555
      FILA_SERVER_EXTERNAL_ADDR: ${EXTERNAL_HOST:-127.0.0.1}:${PORT_PREFIX:-}5555
    ports:
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}5555:5555"
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}5556:5556"
    volumes: ["fila-1:/var/lib/fila"]

  fila-2:
    <<: *fila
    environment:
      <<: *fila-environment
      FILA_CLUSTER_NODE_ID: "2"
      FILA_SERVER_ADVERTISE_ADDR: fila-2:5555
      FILA_SERVER_EXTERNAL_ADDR: ${EXTERNAL_HOST:-127.0.0.1}:${PORT_PREFIX:-}5565
    ports:
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}5565:5555"
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}5566:5556"
    volumes: ["fila-2:/var/lib/fila"]

  fila-3:
    <<: *fila
    environment:
      <<: *fila-environment
      FILA_CLUSTER_NODE_ID: "3"
      FILA_SERVER_ADVERTISE_ADDR: fila-3:5555
      FILA_SERVER_EXTERNAL_ADDR: ${EXTERNAL_HOST:-127.0.0.1}:${PORT_PREFIX:-}5575
    ports:
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}5575:5555"
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}5576:5556"
    volumes: ["fila-3:/var/lib/fila"]

  felix-1:
    <<: *felix
    environment:
      <<: *felix-environment
      FELIX_ADVERTISE_ADDR: felix-1:5000
      FELIX_EXTERNAL_ADDR: ${EXTERNAL_HOST:-127.0.0.1}:${PORT_PREFIX:-}5000
    ports:
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}5000:5000/udp"
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}8081:8081"
    volumes: ["felix-1:/var/lib/felix"]

  felix-2:
    <<: *felix
    environment:
      <<: *felix-environment
      FELIX_ADVERTISE_ADDR: felix-2:5000
      FELIX_EXTERNAL_ADDR: ${EXTERNAL_HOST:-127.0.0.1}:${PORT_PREFIX:-}5010
    ports:
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}5010:5000/udp"
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}8091:8081"
    volumes: ["felix-2:/var/lib/felix"]

  felix-3:
    <<: *felix
    environment:
      <<: *felix-environment
      FELIX_ADVERTISE_ADDR: felix-3:5000
      FELIX_EXTERNAL_ADDR: ${EXTERNAL_HOST:-127.0.0.1}:${PORT_PREFIX:-}5020
    ports:
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}5020:5000/udp"
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}8101:8081"
    volumes: ["felix-3:/var/lib/felix"]

  prometheus:
    <<: *container
    profiles: [monitoring]
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    # It asks for no key, so it stays on loopback.
    ports: ["127.0.0.1:${PORT_PREFIX:-}9090:9090"]
    volumes:
      - ../monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

volumes:
  fila-1:
  fila-2:
  fila-3:
  felix-1:
  felix-2:
  felix-3:
  prometheus:

secrets:
  ca.crt: {file: "${SECRETS_DIR:-./secrets}/ca.crt"}
  server.crt: {file: "${SECRETS_DIR:-./secrets}/server.crt"}
  server.key: {file: "${SECRETS_DIR:-./secrets}/server.key"}
  node-ca.crt: {file: "${SECRETS_DIR:-./secrets}/node-ca.crt"}
  node.crt: {file: "${SECRETS_DIR:-./secrets}/node.crt"}
  node.key: {file: "${SECRETS_DIR:-./secrets}/node.key"}
  admin.key: {file: "${SECRETS_DIR:-./secrets}/admin.key"}
  sqs-master.key: {file: "${SECRETS_DIR:-./secrets}/sqs-master.key"}

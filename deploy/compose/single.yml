# One Fila and one Felix, with TLS and keys. docs/docker.md has the variables.
#
#   ./secrets.sh
#   docker compose -f single.yml up -d
#   . secrets/env

x-container: &container
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

# The health checks come with the images.
services:
  fila:
    <<: *container
    image: fila:${IMAGE_TAG:-0.1.0}
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: fila}
    secrets: [ca.crt, server.crt, server.key, admin.key, sqs-master.key]
    environment:
      FILA_TLS_CERT_FILE: /run/secrets/server.crt
      FILA_TLS_KEY_FILE: /run/secrets/server.key
      FILA_AUTH_ENABLED: "true"
      FILA_AUTH_BOOTSTRAP_APIKEY_FILE: /run/secrets/admin.key
      FILA_AUTH_SQS_MASTER_KEY_FILE: /run/secrets/sqs-master.key
      # For the command line inside the container.
      FILA_CA: /run/secrets/ca.crt
      FILA_API_KEY_FILE: /run/secrets/admin.key
    ports:
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}5555:5555"
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}5556:5556"
    volumes: ["fila:/var/lib/fila"]

  felix:
    <<: *container
    image: felix:${IMAGE_TAG:-0.1.0}
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: felix}
    secrets: [ca.crt, server.crt, server.key, admin.key]
    depends_on: [fila]
    environment:
      FELIX_ADVERTISE_ADDR: felix:5000
      FELIX_EXTERNAL_ADDR: ${EXTERNAL_HOST:-127.0.0.1}:${PORT_PREFIX:-}5000
      FELIX_HTTP_BIND: 0.0.0.0:8081
      FELIX_TLS_CERT_FILE: /run/secrets/server.crt
      FELIX_TLS_KEY_FILE: /run/secrets/server.key
      FELIX_AUTH_ENABLED: "true"
      FELIX_AUTH_BOOTSTRAP_APIKEY_FILE: /run/secrets/admin.key
      FELIX_CONTROLPLANE_URL: https://fila:5556
      FELIX_CONTROLPLANE_CA_FILE: /run/secrets/ca.crt
      FELIX_CONTROLPLANE_API_KEY_FILE: /run/secrets/admin.key
      # For the command line inside the container.
      FELIX_CA: /run/secrets/ca.crt
      FELIX_API_KEY_FILE: /run/secrets/admin.key
    ports:
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}5000:5000/udp"
      - "${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}8081:8081"
    volumes: ["felix:/var/lib/felix"]

volumes:
  fila:
  felix:

secrets:
  ca.crt: {file: "${SECRETS_DIR:-./secrets}/ca.crt"}
  server.crt: {file: "${SECRETS_DIR:-./secrets}/server.crt"}
  server.key: {file: "${SECRETS_DIR:-./secrets}/server.key"}
  admin.key: {file: "${SECRETS_DIR:-./secrets}/admin.key"}
  sqs-master.key: {file: "${SECRETS_DIR:-./secrets}/sqs-master.key"}

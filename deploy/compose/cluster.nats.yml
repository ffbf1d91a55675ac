# Adds Felix's NATS port to cluster.yml.
#
#   docker compose -f cluster.yml -f cluster.nats.yml up -d

services:
  felix-1:
    environment:
      FELIX_NATS_BIND: 0.0.0.0:4222
      FELIX_NATS_ADVERTISE_ADDR: ${EXTERNAL_HOST:-127.0.0.1}:${PORT_PREFIX:-}4222
    ports: ["${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}4222:4222"]

  felix-2:
    environment:
      FELIX_NATS_BIND: 0.0.0.0:4222
      FELIX_NATS_ADVERTISE_ADDR: ${EXTERNAL_HOST:-127.0.0.1}:${PORT_PREFIX:-}4232
    ports: ["${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}4232:4222"]

  felix-3:
    environment:
      FELIX_NATS_BIND: 0.0.0.0:4222
      FELIX_NATS_ADVERTISE_ADDR: ${EXTERNAL_HOST:-127.0.0.1}:${PORT_PREFIX:-}4242
    ports: ["${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}4242:4222"]

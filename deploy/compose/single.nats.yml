# Adds Felix's NATS port to single.yml.
#
#   docker compose -f single.yml -f single.nats.yml up -d

services:
  felix:
    environment:
      FELIX_NATS_BIND: 0.0.0.0:4222
      FELIX_NATS_ADVERTISE_ADDR: ${EXTERNAL_HOST:-127.0.0.1}:${PORT_PREFIX:-}4222
    ports: ["${BIND_ADDR:-127.0.0.1}:${PORT_PREFIX:-}4222:4222"]

# Has the Felix of single.yml let in tokens that are signed with secrets/token.key.
#
#   docker compose -f single.yml -f single.tokens.yml up -d

services:
  felix:
    secrets: [token.key]
    environment:
      FELIX_AUTH_TOKEN_SECRET_FILE: /run/secrets/token.key

secrets:
  token.key: {file: "${SECRETS_DIR:-./secrets}/token.key"}

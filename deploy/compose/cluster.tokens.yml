# Has the Felix of cluster.yml let in tokens that are signed with secrets/token.key.
#
#   docker compose -f cluster.yml -f cluster.tokens.yml up -d

services:
  felix-1: &tokens
    secrets: [token.key]
    environment:
      FELIX_AUTH_TOKEN_SECRET_FILE: /run/secrets/token.key
  felix-2: *tokens
  felix-3: *tokens

secrets:
  token.key: {file: "${SECRETS_DIR:-./secrets}/token.key"}

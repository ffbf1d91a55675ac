#!/bin/sh
# Makes the certificates and keys that the compose files mount, and `env` for clients on this host.
# Run it again to renew the certificates: the CAs and keys are kept.
set -eu

host=${EXTERNAL_HOST:-127.0.0.1}
prefix=${PORT_PREFIX:-}
case $host in
    *[!A-Za-z0-9.-]*) echo "EXTERNAL_HOST must be a host name or an IPv4 address" >&2; exit 1 ;;
    *[!0-9.]*) external=DNS:$host ;;
    *) external=IP:$host ;;
esac
case $prefix in
    "" | [1-5]) ;;
    *) echo "PORT_PREFIX must be one digit from 1 to 5" >&2; exit 1 ;;
esac

# The directory keeps this host's other users out. The files in it must be readable by the
# containers' user, who is not their owner.
cd "$(dirname "$0")"
dir=${SECRETS_DIR:-secrets}
mkdir -p "$dir"
chmod 700 "$dir"
cd "$dir"
umask 022

key() {
    [ -s "$1.key" ] || openssl ecparam -genkey -name prime256v1 -noout -out "$1.key"
}

# sign NAME DAYS EXTENSIONS SIGNER...
sign() {
    name=$1 days=$2
    printf '%b\n' "$3" > extensions
    shift 3
    key "$name"
    openssl req -new -key "$name.key" -subj "/CN=felix-fila $name" -out request
    log=$(openssl x509 -req -in request -sha256 -days "$days" -extfile extensions \
        -set_serial "0x$(openssl rand -hex 16)" "$@" -out signed 2>&1) || { echo "$log" >&2; exit 1; }
    # Written in place, because a running container would not see a file that was swapped.
    cat signed > "$name.crt"
    rm extensions request signed
}

# issue NAME CA NAMES
issue() {
    [ -s "$2.crt" ] || sign "$2" 3650 \
        'basicConstraints=critical,CA:TRUE\nkeyUsage=critical,keyCertSign\nsubjectKeyIdentifier=hash' \
        -signkey "$2.key"
    sign "$1" 825 \
        "subjectAltName=$3\nextendedKeyUsage=serverAuth,clientAuth\nauthorityKeyIdentifier=keyid" \
        -CA "$2.crt" -CAkey "$2.key"
    chmod 600 "$2.key"
    chmod 644 "$1.key"
}

fila=DNS:fila,DNS:fila-1,DNS:fila-2,DNS:fila-3
felix=DNS:felix,DNS:felix-1,DNS:felix-2,DNS:felix-3
issue server ca "$fila,$felix,DNS:localhost,IP:127.0.0.1,$external"
# A node's certificate lets its holder do anything, so nodes have a CA of their own.
issue node node-ca "$fila"
for name in admin sqs-master token; do
    [ -s "$name.key" ] || openssl rand -hex 32 > "$name.key"
done

here=$(pwd | sed "s/'/'\\\\''/g")
cat > ./env <<END
export FILA_ADDR=$host:${prefix}5555,$host:${prefix}5565,$host:${prefix}5575
export FELIX_ADDR=$host:${prefix}5000,$host:${prefix}5010,$host:${prefix}5020
export FILA_CA='$here/ca.crt' FILA_API_KEY_FILE='$here/admin.key'
export FELIX_CA='$here/ca.crt' FELIX_API_KEY_FILE='$here/admin.key'
END
echo "Done. For clients on this host: . '$here/env'"

{{/* The start of an object that both brokers may use. Takes the root, apiVersion, kind and name. */}}
{{- define "felix-fila.object" -}}
---
apiVersion: {{ index . 1 }}
kind: {{ index . 2 }}
metadata:
  name: {{ index . 3 }}
  namespace: {{ quote (first .).Release.Namespace }}
  labels: {{- include "felix-fila.releaseLabels" (first .) | nindent 4 }}
{{- end }}

{{/*
The start of a Secret that outlives the release, as the volumes do, since their data and its clients
depend on it. An install under the same name takes it over. Takes the root and the name.
*/}}
{{- define "felix-fila.keptSecret" -}}
{{ include "felix-fila.object" (list (first .) "v1" "Secret" (last .)) }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}

{{/* An upgrade keeps the CA, and keeps the certificate unless its names have changed. */}}
{{- define "felix-fila.ownCertificate" -}}
{{- $caName := print .name "-ca" }}
{{- $kept := (lookup "v1" "Secret" .root.Release.Namespace $caName).data }}
{{- $ca := "" }}
{{- if $kept }}
{{- $ca = buildCustomCert (get $kept "tls.crt") (get $kept "tls.key") }}
{{- else }}
{{- $ca = genCA $caName 3650 }}
{{- end }}
{{- $old := lookup "v1" "Secret" .root.Release.Namespace .name }}
{{- $data := $old.data }}
{{- $names := join "," .names }}
{{- if not (and $kept (eq $names (dig "metadata" "annotations" "felix-fila/names" "" $old))) }}
{{- $leaf := genSignedCert .name (list "127.0.0.1" "::1") .names 3650 $ca }}
{{- $data = dict "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) "ca.crt" (b64enc $ca.Cert) }}
{{- end }}
{{- include "felix-fila.keptSecret" (list .root $caName) }}
type: kubernetes.io/tls
data: {{ dict "tls.crt" (b64enc $ca.Cert) "tls.key" (b64enc $ca.Key) | toJson }}
{{ include "felix-fila.keptSecret" (list .root .name) }}
    felix-fila/names: {{ quote $names }}
type: kubernetes.io/tls
data: {{ toJson $data }}
{{- end }}

{{- define "felix-fila.managedCertificate" -}}
{{- $ca := print .name "-ca" }}
{{- if not .issuer }}
{{- include "felix-fila.object" (list .root "cert-manager.io/v1" "Issuer" (print .name "-root")) }}
spec:
  selfSigned: {}
{{ include "felix-fila.object" (list .root "cert-manager.io/v1" "Certificate" $ca) }}
spec:
  isCA: true
  commonName: {{ $ca }}
  secretName: {{ $ca }}
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ .name }}-root}
{{ include "felix-fila.object" (list .root "cert-manager.io/v1" "Issuer" $ca) }}
spec:
  ca: {secretName: {{ $ca }}}
{{- end }}
{{ include "felix-fila.object" (list .root "cert-manager.io/v1" "Certificate" .name) }}
spec:
  secretName: {{ .name }}
  dnsNames: {{ toJson .names }}
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {{ .issuer | default (dict "name" $ca) | toJson }}
{{- end }}

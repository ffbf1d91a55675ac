{{/*
The configuration files. Values are written as JSON, which TOML and YAML both read, and which prints
a large integer in full although Helm holds it as a float.
*/}}
{{- define "felix-fila.fila.file" -}}
{{- $peers := list }}
{{- range $id := untilStep 1 (add1 .values.replicas | int) 1 }}
{{- $peers = append $peers (printf "%d=%s-%d.%s:5557" $id $.name $id $.domain) }}
{{- end }}
{{- $auth := .root.Values.auth }}
{{- $own := dict
  "server" (dict "listen_addr" "[::]:5555" "advertise_addr" nil "external_addr" nil)
  "http" (dict "listen_addr" "[::]:5556")
  "storage" (dict "data_dir" nil)
  "tls" (dict "cert_file" "/etc/fila/tls/tls.crt" "key_file" "/etc/fila/tls/tls.key")
  "auth" (dict
    "enabled" $auth.enabled
    "sqs_master_key_file" (ternary "/etc/fila/sqs/master-key" nil $auth.enabled)
    "bootstrap_apikey" nil
    "bootstrap_apikey_file" (ternary "/etc/fila/auth/admin-key" nil (and $auth.enabled $auth.bootstrap)))
  "cluster" (dict
    "node_id" nil
    "listen_addr" "[::]:5557"
    "peers" (join "," $peers)
    "cert_file" "/etc/fila/node-tls/tls.crt"
    "key_file" "/etc/fila/node-tls/tls.key"
    "ca_file" "/etc/fila/node-tls/ca.crt") }}
{{- range $section := keys $own .values.settings | uniq | sortAlpha }}
[{{ $section }}]
{{- include "felix-fila.keys" (dict
  "path" (print "fila.settings." $section)
  "separator" " = "
  "own" (get $own $section | default dict)
  "given" (get $.values.settings $section | default dict)) }}
{{- end }}
{{- end }}

{{- define "felix-fila.felix.file" -}}
{{- $auth := .root.Values.auth }}
{{- $adminKey := ternary "/etc/felix/auth/admin-key" nil (and $auth.enabled $auth.bootstrap) }}
{{- $own := dict
  "quic_bind" "[::]:5000" "metrics_bind" "[::]:8080" "http_bind" "[::]:8081"
  "nats_bind" (ternary "[::]:4222" nil (not (empty (.values.nats).enabled))) "nats_advertise_addr" nil
  "auth_token_secret" nil
  "auth_token_secret_file" (ternary nil "/etc/felix/token/token-secret" (empty .values.tokenSecret))
  "state_dir" nil "advertise_addr" nil "external_addr" nil
  "tls_cert_file" "/etc/felix/tls/tls.crt" "tls_key_file" "/etc/felix/tls/tls.key"
  "auth_enabled" $auth.enabled "auth_bootstrap_apikey" nil "auth_bootstrap_apikey_file" $adminKey
  "controlplane_url" nil "controlplane_api_key" nil }}
{{- with include "felix-fila.controlPlane" .root }}
{{- $_ := set $own "controlplane_url" . }}
{{- $_ = set $own "peer_ca_file" "/etc/felix/tls/ca.crt" }}
{{- $_ = set $own "controlplane_ca_file" (ternary "/etc/felix/tls/ca.crt" nil (hasPrefix "https" .)) }}
{{- $_ = set $own "controlplane_api_key_file"
  (ternary $adminKey "/etc/felix/control-plane/api-key" (empty $.values.controlPlane.keySecret)) }}
{{- end }}
{{- include "felix-fila.keys" (dict
  "path" "felix.settings" "separator" ": " "own" $own "given" .values.settings) }}
{{- end }}

{{/* One line for each key. An own key that is nil is left out, but still may not be given. */}}
{{- define "felix-fila.keys" -}}
{{- range $key := keys .own .given | sortAlpha }}
{{- if and (hasKey $.own $key) (hasKey $.given $key) }}
{{- fail (printf "%s.%s is set by the chart; values.yaml has the values that control it" $.path $key) }}
{{- end }}
{{- $value := get (ternary $.own $.given (hasKey $.own $key)) $key }}
{{- if not (kindIs "invalid" $value) }}
{{ $key }}{{ $.separator }}{{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- $auth := .Values.auth }}
{{- $wanted := dict }}
{{- if and $auth.enabled (not $auth.existingSecret) }}
{{- $_ := set $wanted "auth" "admin-key" }}
{{- end }}
{{- if and $auth.enabled .Values.fila.enabled (not $auth.existingSqsSecret) }}
{{- $_ := set $wanted "sqs" "master-key" }}
{{- end }}

{{- range $suffix, $key := $wanted }}
{{- $name := printf "%s-%s" $.Release.Name $suffix }}
{{- $kept := lookup "v1" "Secret" $.Release.Namespace $name }}
{{ include "felix-fila.keptSecret" (list $ $name) }}
data:
  {{ $key }}: {{ dig "data" $key (randAlphaNum 64 | b64enc) $kept }}
{{- end }}

{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}
{{- $name := print .Release.Name "-auth" }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name }}
{{ include "felix-fila.object" (list . "v1" "Secret" $name) }}
data:
  admin-key: {{ dig "data" "admin-key" (randAlphaNum 48 | b64enc) $kept }}
{{- end }}

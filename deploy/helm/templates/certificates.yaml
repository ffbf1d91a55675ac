{{- $brokers := include "felix-fila.brokers" . | fromYaml }}
{{- $tls := .Values.tls }}
{{- $wanted := list }}
{{- if not $tls.existingSecret }}
{{- $names := list "localhost" }}
{{- range $brokers }}
{{- $short := printf "%s.%s" .name $.Release.Namespace }}
{{- $names = concat $names (list .name $short (print $short ".svc") .service (print "*." .domain)) }}
{{- end }}
{{- $wanted = append $wanted (dict "suffix" "tls" "names" (concat $names $tls.extraNames) "issuer" $tls.certManager.issuerRef) }}
{{- end }}
{{- /* A node's certificate lets its holder do anything, so nodes have a CA of their own. */}}
{{- if and $brokers.fila (not $tls.existingNodeSecret) }}
{{- $wanted = append $wanted (dict "suffix" "node-tls" "names" (list (print "*." $brokers.fila.domain))) }}
{{- end }}

{{- range $wanted }}
{{- $_ := set . "name" (printf "%s-%s" $.Release.Name .suffix) }}
{{- $_ = set . "root" $ }}
{{ include (ternary "felix-fila.managedCertificate" "felix-fila.ownCertificate" $tls.certManager.enabled) . }}
{{- end }}

{{- /* Values that would not give working brokers. Nothing is rendered here. */}}
{{- $brokers := include "felix-fila.brokers" . | fromYaml }}
{{- if not $brokers }}
{{- fail "fila.enabled and felix.enabled are both false" }}
{{- end }}
{{- if gt (len .Release.Name) 46 }}
{{- fail "the release's name may have 46 characters, because the pods' labels hold it" }}
{{- end }}

{{- with $brokers.felix }}
{{- $controlPlane := include "felix-fila.controlPlane" $ }}
{{- if and (gt (int .values.replicas) 1) (not $controlPlane) }}
{{- fail "Felix brokers find each other through Fila: set fila.enabled or felix.controlPlane.url, or felix.replicas=1" }}
{{- end }}
{{- if and $.Values.auth.enabled (not $.Values.auth.bootstrap) (not (and $controlPlane .values.controlPlane.keySecret)) }}
{{- fail "without auth.bootstrap, Felix needs a control plane and felix.controlPlane.keySecret" }}
{{- end }}
{{- if and (.values.nats).externalAddr (not (and .values.nats.enabled .values.external.addr)) }}
{{- fail "felix.nats.externalAddr needs felix.nats.enabled, and felix.external.addr for each pod's Service" }}
{{- end }}
{{- if and .values.tokenSecret (not $.Values.auth.enabled) }}
{{- fail "felix.tokenSecret needs auth.enabled" }}
{{- end }}
{{- end }}

{{- with $fila := $brokers.fila }}
{{- $new := int .values.replicas }}
{{- $running := lookup "v1" "ConfigMap" $.Release.Namespace .name }}
{{- $old := dig "metadata" "annotations" "felix-fila/replicas" $new $running | int }}
{{- if and (ne $old $new) (ne $new (int .values.confirmReplicas)) }}
{{- $cli := printf "kubectl exec -n %s %s-1 -- fila cluster" $.Release.Namespace .name }}
{{- $upgrade := printf "upgrade again, without --wait, adding --set fila.confirmReplicas=%d" $new }}
{{- $steps := list }}
{{- if gt $new $old }}
{{- $steps = list $upgrade }}
{{- range $id := untilStep (add1 $old | int) (add1 $new | int) 1 }}
{{- $steps = append $steps (printf "%s add %d=%s-%d.%s:5557" $cli $id $fila.name $id $fila.domain) }}
{{- end }}
{{- else }}
{{- $claims := list }}
{{- range $id := untilStep $old $new -1 }}
{{- $steps = append $steps (printf "%s remove %d" $cli $id) }}
{{- $claims = append $claims (printf "data-%s-%d" $fila.name $id) }}
{{- end }}
{{- $steps = concat $steps (list $upgrade (printf "kubectl delete pvc -n %s %s" $.Release.Namespace (join " " $claims))) }}
{{- end }}
{{- fail (printf "Fila has %d nodes, and changing its pods alone does not change its members. To have %d:\n  %s" $old $new (join "\n  " $steps)) }}
{{- end }}
{{- end }}

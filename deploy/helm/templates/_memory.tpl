{{/* A broker's resources, with memory that holds its byte budgets. */}}
{{- define "felix-fila.resources" -}}
{{- $settings := .values.settings }}
{{- $budgets := list }}
{{- if eq .kind "fila" }}
{{- $budgets = list $settings.server.max_inflight $settings.storage.cache_size }}
{{- else }}
{{- $budgets = pick $settings
  "pub_inflight_bytes" "subscriber_total_bytes" "replay_total_bytes" "cache_max_bytes" | values }}
{{- end }}
{{- $total := 0 }}
{{- range $budgets }}
{{- $total = add $total (include "felix-fila.mebibytes" .) }}
{{- end }}
{{- $resources := deepCopy (.values.resources | default dict) }}
{{- $limit := dig "limits" "memory"
  (printf "%dMi" (add $total (include "felix-fila.mebibytes" .values.memoryHeadroom))) $resources }}
{{- $least := add $total 128 }}
{{- if lt (include "felix-fila.mebibytes" $limit | int64) $least }}
{{- fail (printf "%s may use %v of memory, but its budgets come to %dMi: allow at least %dMi, or lower them in %s.settings" .kind $limit $total $least .kind) }}
{{- end }}
{{- merge $resources (dict "limits" (dict "memory" $limit) "requests" (dict "memory" $limit)) | toYaml }}
{{- end }}

{{/* A number of bytes, a size as Fila writes it or a Kubernetes quantity, in MiB rounded up. */}}
{{- define "felix-fila.mebibytes" -}}
{{- $text := toJson . | trimAll "\"" | lower | nospace | replace "_" "" }}
{{- $number := regexFind "^[0-9]+([.][0-9]+)?" $text }}
{{- $units := dict "" 1 "k" 1e3 "m" 1e6 "g" 1e9 "t" 1e12 "ki" 1024 "mi" 1048576 "gi" 1073741824 "ti" 1099511627776 }}
{{- $unit := get $units (trimPrefix $number $text | trimSuffix "b") }}
{{- if not (and $number $unit) }}
{{- fail (printf "%v is not a size that the chart can add up" .) }}
{{- end }}
{{- divf (mulf $number $unit) 1048576 | ceil | int64 }}
{{- end }}

# The series of a queue or a topic move with its leader, so rules about one leave out the labels of a node.
# Scraped without a `metrics` grant, all queues and topics are `*`, and all dead-letter queues `*.dlq`.
groups:
  - name: fila
    rules:
      - alert: FilaNoLeader
        expr: fila_cluster_has_leader == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach a quorum"
          action: Run `fila cluster status`, and bring back the nodes that are down.

      - alert: FilaQueuesLeaderless
        expr: max without (instance, pod) (fila_cluster_queues_leaderless) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} queues have no leader, and take no calls"
          action: Run `fila cluster status`, and bring back the nodes that are down.

      - alert: FilaNodeDown
        expr: max without (instance, pod) (fila_cluster_nodes - fila_cluster_nodes_up) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the cluster's nodes cannot be reached"
          action: Bring the node back, or take it out with `fila cluster remove`.

      - alert: FilaBacklogOld
        expr: max without (instance, pod) (fila_queue_oldest_age_seconds{queue!~".+[.]dlq"}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The oldest message of {{ $labels.queue }} has waited over 15 minutes"
          action: "`fila queue inspect` says what holds it."

      - alert: FilaDeadLetters
        expr: max without (instance, pod) (fila_queue_depth{queue=~".+[.]dlq"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} holds {{ $value }} dead letters"
          action: "`fila queue peek` shows their causes. Then redrive or purge them."

      # A binding that keeps up with a busy topic has a lag too, but one that falls again and again.
      - alert: FilaBindingBehind
        expr: >-
          sum without (instance, pod) (fila_binding_lag) > 0
          >= sum without (instance, pod) (fila_binding_lag offset 1m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} is {{ $value }} records behind {{ $labels.topic }}, and not catching up"
          action: "`fila queue inspect` shows whether the queue is at its cap. Drain it, or raise the cap."

      - alert: FilaBindingFull
        expr: max without (instance, pod) (fila_binding_fill) > 0.75
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }} will soon refuse or drop records, because {{ $labels.queue }} is behind"
          action: Drain or unbind the queue, or raise the topic's `--max-bytes`.

      - alert: FilaBindingLostRecords
        expr: >-
          sum without (instance, pod) (fila_binding_lost) > 0
          unless sum without (instance, pod) (fila_binding_lost)
          <= sum without (instance, pod) (fila_binding_lost offset 1h)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.queue }} has missed {{ $value }} records of {{ $labels.topic }}"
          action: "`fila topic inspect` shows the loss. Raise `--max-bytes`, or set `--on-full refuse`."

      - alert: FilaMemoryLow
        expr: fila_index_used_bytes / fila_index_limit_bytes > 0.75
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon refuse enqueues for lack of memory"
          action: Drain or purge the deepest queue, or raise the memory limit.

      - alert: FilaDiskLow
        expr: >-
          fila_storage_disk_free_bytes
          / (fila_storage_disk_free_bytes + fila_storage_disk_used_bytes) < 0.1
          or fila_storage_disk_free_bytes < 512 * 1024 * 1024
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is nearly out of disk"
          action: Drain or purge the deepest queue, or grow the volume.

      - alert: FilaDiskFilling
        expr: predict_linear(fila_storage_disk_free_bytes[1h], 4 * 3600) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will be out of disk within four hours"
          action: Find the queue that grows with `fila queue list`.

      - alert: FilaDiskFailing
        expr: >-
          fila_storage_disk_hung + fila_storage_damaged_groups + fila_storage_damaged_messages > 0
          or increase(fila_storage_messages_healed_total[1h]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} hangs, or has damaged data"
          action: Run `fila cluster status`, and check the disk.

      - alert: FilaMessagesLost
        expr: fila_storage_messages_lost_total > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} messages on {{ $labels.instance }} were damaged beyond repair"
          action: They become dead letters with the header `fila:damaged`. Enqueue them again.

      - alert: FilaClockSkew
        expr: abs(fila_clock_skew_seconds) > 5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value }} s ahead of Fila's time"
          action: If it is wrong, set it right. A majority's step is followed after five minutes.

  - name: felix
    rules:
      - alert: FelixDroppingEvents
        expr: rate(felix_events_dropped_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps dropping events at the {{ $labels.stage }} stage"
          action: "`felix stats` shows the streams and subscribers that are behind."

      - alert: FelixControlPlaneLost
        expr: felix_cluster_view_age_seconds > 60
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has not heard from Fila for a minute"
          action: Read its log. With auth on, it soon refuses new clients.

      - alert: FelixNoLease
        expr: felix_cluster_has_lease == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no lease, and serves nothing"
          action: Its /ready says why. Restore its link to Fila, or the broker that it names.

  - name: felix-fila
    rules:
      - alert: BrokerUnreachable
        expr: up{job=~".*(felix|fila).*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          action: Read its log.

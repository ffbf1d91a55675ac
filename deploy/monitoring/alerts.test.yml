# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a busy cluster that is well raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="fila"}', values: 1x60}
      - {series: 'up{job="other"}', values: 0x60}
      - {series: fila_cluster_has_leader, values: 1x58 0 1}
      - {series: fila_cluster_queues_leaderless, values: 0x60}
      - {series: fila_index_used_bytes, values: 70x60}
      - {series: fila_index_limit_bytes, values: 100x60}
      - {series: fila_cluster_nodes, values: 3x60}
      - {series: fila_cluster_nodes_up, values: 3x57 2 2 2}
      - {series: 'fila_queue_depth{queue="emails"}', values: 5000x60}
      - {series: 'fila_queue_depth{queue="emails.dlq"}', values: 0x60}
      - {series: 'fila_queue_oldest_age_seconds{queue="emails"}', values: 60x60}
      - {series: 'fila_queue_oldest_age_seconds{queue="other.dlq"}', values: 9000x60}
      - {series: 'fila_binding_lag{queue="busy"}', values: 3x44 5 9 2 7 7 4 8 1 6 9 3 5 8 2 4 6}
      - {series: 'fila_binding_lag{queue="replaying"}', values: 900000-10000x60}
      - {series: 'fila_binding_lag{queue="idle"}', values: 0x60}
      - {series: fila_binding_fill, values: 0.5x60}
      - {series: 'fila_binding_lost{queue="long-ago",instance="a"}', values: 7x30 stale}
      - {series: 'fila_binding_lost{queue="long-ago",instance="b"}', values: _x31 7x29}
      - {series: 'fila_binding_lost{queue="new"}', values: _x50 0x10}
      - {series: fila_storage_disk_free_bytes, values: 9000000000x60}
      - {series: fila_storage_disk_used_bytes, values: 1000000000x60}
      - {series: fila_storage_disk_hung, values: 0x59 1}
      - {series: fila_storage_damaged_groups, values: 0x60}
      - {series: fila_storage_damaged_messages, values: 0x60}
      - {series: fila_storage_messages_healed_total, values: 0x60}
      - {series: fila_storage_messages_lost_total, values: 0x60}
      - {series: fila_clock_skew_seconds, values: 0x59 9}
      - {series: felix_events_dropped_total, values: 0x57 9 9 9}
      - {series: felix_cluster_view_age_seconds, values: 2x60}
      - {series: felix_cluster_has_lease, values: 1x59 0}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 60m
        exp_samples: []

  - name: each fault raises its alert, also just after a queue's leader has moved
    interval: 1m
    input_series:
      - {series: 'up{job="felix"}', values: 0x60}
      - {series: fila_cluster_has_leader, values: 0x60}
      - {series: fila_cluster_queues_leaderless, values: 2x60}
      - {series: fila_index_used_bytes, values: 80x60}
      - {series: fila_index_limit_bytes, values: 100x60}
      - {series: fila_cluster_nodes, values: 3x60}
      - {series: fila_cluster_nodes_up, values: 1x60}
      - {series: 'fila_queue_depth{queue="emails.dlq"}', values: 3x60}
      - {series: 'fila_queue_oldest_age_seconds{queue="emails",instance="a"}', values: 0+60x57 stale}
      - {series: 'fila_queue_oldest_age_seconds{queue="emails",instance="b"}', values: _x58 3480+60x2}
      - {series: 'fila_binding_lag{queue="stuck",instance="a"}', values: 40x57 stale}
      - {series: 'fila_binding_lag{queue="stuck",instance="b"}', values: _x58 40x2}
      - {series: 'fila_binding_lag{queue="slow"}', values: 0+100x60}
      - {series: fila_binding_fill, values: 0.8x60}
      - {series: 'fila_binding_lost{queue="again"}', values: 7x50 9x9}
      - {series: 'fila_binding_lost{queue="new"}', values: _x50 2x10}
      - {series: fila_storage_disk_free_bytes, values: 6100000000-100000000x60}
      - {series: fila_storage_disk_used_bytes, values: 0+100000000x60}
      - {series: fila_storage_disk_hung, values: 0x60}
      - {series: fila_storage_damaged_groups, values: 0x60}
      - {series: fila_storage_damaged_messages, values: 0x60}
      - {series: fila_storage_messages_healed_total, values: 0x30 2x30}
      - {series: fila_storage_messages_lost_total, values: 1x60}
      - {series: fila_clock_skew_seconds, values: -600x60}
      - {series: felix_events_dropped_total, values: 0+10x60}
      - {series: felix_cluster_view_age_seconds, values: 0+60x60}
      - {series: felix_cluster_has_lease, values: 0x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="BrokerUnreachable"}', value: 1}
          - {labels: '{alertname="FelixControlPlaneLost"}', value: 1}
          - {labels: '{alertname="FelixDroppingEvents"}', value: 1}
          - {labels: '{alertname="FelixNoLease"}', value: 1}
          - {labels: '{alertname="FilaBacklogOld"}', value: 1}
          - {labels: '{alertname="FilaBindingBehind"}', value: 2}
          - {labels: '{alertname="FilaBindingFull"}', value: 1}
          - {labels: '{alertname="FilaBindingLostRecords"}', value: 2}
          - {labels: '{alertname="FilaClockSkew"}', value: 1}
          - {labels: '{alertname="FilaDeadLetters"}', value: 1}
          - {labels: '{alertname="FilaDiskFailing"}', value: 1}
          - {labels: '{alertname="FilaDiskFilling"}', value: 1}
          - {labels: '{alertname="FilaDiskLow"}', value: 1}
          - {labels: '{alertname="FilaMemoryLow"}', value: 1}
          - {labels: '{alertname="FilaMessagesLost"}', value: 1}
          - {labels: '{alertname="FilaNoLeader"}', value: 1}
          - {labels: '{alertname="FilaNodeDown"}', value: 1}
          - {labels: '{alertname="FilaQueuesLeaderless"}', value: 1}

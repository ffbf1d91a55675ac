# For the compose cluster. Without a key Fila gives totals over its queues, which the alerts also
# fire on. docs/metrics.md shows how to add a key that sees each queue.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: fila
    static_configs:
      - targets: ["fila-1:5556", "fila-2:5556", "fila-3:5556"]
  - job_name: felix
    static_configs:
      - targets: ["felix-1:8080", "felix-2:8080", "felix-3:8080"]

apiVersion: 1
providers:
  - name: trimtab
    type: file
    options:
      path: /etc/grafana/dashboards

apiVersion: 1
providers:
  - name: Catchment
    type: file
    options: { path: /dashboards }

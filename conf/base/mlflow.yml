# kedro-mlflow's settings: docs/tracking.md.
server:
  mlflow_tracking_uri: null  # SQLite in <data_root>/mlflow; or a server, such as http://127.0.0.1:5000

tracking:
  experiment:
    name: null  # handrail, or handrail-<env>
  run:
    nested: false  # if true, kedro-mlflow opens the run again for each node, and closes it only once
  params:
    long_params_strategy: truncate

ui:
  host: 127.0.0.1
  port: "5000"

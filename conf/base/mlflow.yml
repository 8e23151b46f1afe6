server:
  mlflow_tracking_uri: sqlite:///mlflow.db

# Handrail's own lines, and other packages' warnings. Set kedro to INFO to see every load, node and save.
version: 1
disable_existing_loggers: false

formatters:
  plain: {format: "%(asctime)s %(message)s", datefmt: "%H:%M:%S"}

handlers:
  console: {class: logging.StreamHandler, formatter: plain, stream: ext://sys.stderr}

loggers:
  handrail: {level: INFO}
  kedro: {level: WARNING}
  # These two repeat an error that is printed anyway, and suggest options to resume that a plain rerun does not need.
  kedro.pipeline.node: {level: CRITICAL}
  kedro.runner: {level: ERROR}
  # This one warns of every run that is not the whole default pipeline.
  kedro_viz.integrations.kedro: {level: ERROR}
  # Its parent's level is reset on import.
  kedro_mlflow.framework: {level: ERROR}

root: {handlers: [console], level: WARNING}

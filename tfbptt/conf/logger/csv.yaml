# Each attempt at a run writes csv/version_N/metrics.csv in the run's folder.
csv:
  _target_: pytorch_lightning.loggers.CSVLogger
  save_dir: "{run_dir}"
  name: csv

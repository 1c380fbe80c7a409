# The log goes to the run's folder alone: the terminal has the progress and the results.
version: 1
formatters:
  simple:
    format: "[%(asctime)s][%(name)s][%(levelname)s] - %(message)s"
handlers:
  file:
    class: logging.FileHandler
    formatter: simple
    filename: ${hydra.runtime.output_dir}/${hydra.job.name}.log
    encoding: utf-8
    delay: true
root:
  level: INFO
  handlers: [file]
disable_existing_loggers: false

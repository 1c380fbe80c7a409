# The config.yaml of a run's .hydra/ folder, with what every command asks of Hydra.
defaults: [_command, config, _self_]

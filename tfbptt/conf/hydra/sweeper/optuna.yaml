defaults: [sampler: tpe, _self_]

_target_: hydra_plugins.tfbptt_sweepers.Optuna
_recursive_: false
n_trials: 20
n_jobs: null  # the most trials at once; null is as many as the launcher runs at once
direction: null  # it follows from the metric
storage: null  # the URL of an Optuna database that gets a copy of the trials
study_name: null  # in that database; null is the folder's name
params: null

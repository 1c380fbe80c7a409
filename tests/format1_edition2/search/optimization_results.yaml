name: optuna
best_params:
  lr: 0.055332536888805156
best_value: 1.9102158282786692
best_run: lr-0.05533_62d36c84

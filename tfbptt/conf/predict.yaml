defaults:
  - _quiet
  - _self_

run: null  # the folder of a run or of a comparison
arm: null  # of a comparison; null is the recommended one
out: null  # the file to write; null is predictions.csv or text.txt under runs/

warmup: null  # targets are read from this many rows alone, or `known`; null is what the model needs
horizon: null  # predict each row from the targets up to this many steps before it
steps: null  # in place of a warm-up: forecast this far past the file's end, or continue a text
level: null  # in percent, such as 90: adds the columns NAME_low and NAME_high

prompt: null
temperature: 1.0
seed: 0

# The file is read as in training, except where one of these is set.
data:
  path: null
  time: null
  group: null
  missing: null
  duplicates: null
  date_format: null
  separator: null
  decimal: null
  encoding: null
  header: null
  sheet: null

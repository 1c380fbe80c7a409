defaults:
  - _quiet
  - _self_

run: null  # the folder of a run or of a comparison
arm: null  # of a comparison; null is the recommended one
series: null  # the one whose scale applies, where each series has its own
out: null  # the file to write; null is model.onnx under runs/

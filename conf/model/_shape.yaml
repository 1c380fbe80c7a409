# Every model's keys. The last value in each line is the book's.
width: ${oc.select:data.suggested.width,32}
depth: ${oc.select:data.suggested.depth,1}
input_lags: ${oc.select:data.suggested.input_lags,0}
skip: ${oc.select:data.suggested.skip,false}
dropout: ${oc.select:data.suggested.dropout,0.0}
input_dropout: ${oc.select:data.suggested.input_dropout,0.0}
input_noise: ${oc.select:data.suggested.input_noise,0.0}
per_target: ${oc.select:data.suggested.per_target,false}
difference: 0

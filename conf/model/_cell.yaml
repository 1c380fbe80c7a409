cell: ${oc.select:data.suggested.cell,tanh}
gate_bias: ${oc.select:data.suggested.gate_bias,0.0}
recurrent_dropout: ${oc.select:data.suggested.recurrent_dropout,0.0}

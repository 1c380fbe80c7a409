cell: ${oc.select:data.suggested.cell,tanh}
recurrent_dropout: ${oc.select:data.suggested.recurrent_dropout,0.0}

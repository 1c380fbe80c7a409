cell: ${oc.select:data.suggested.cell,tanh}

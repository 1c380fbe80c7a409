output_lags: ${oc.select:data.suggested.output_lags,1}
feedback: auto

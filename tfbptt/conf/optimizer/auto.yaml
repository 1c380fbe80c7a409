# The one that the data set suggests, or else adam.
defaults: [adam, _self_]

_target_: ${oc.select:data.suggested.optimizer,torch.optim.AdamW}

# Adam, with a weight decay that is kept apart from the gradient.
_target_: torch.optim.AdamW
weight_decay: ${oc.select:data.suggested.weight_decay,0.0}

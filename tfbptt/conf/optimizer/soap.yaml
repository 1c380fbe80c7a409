# Adam in the eigenbasis of each weight matrix's gradients. A step costs more, and goes further.
_target_: tfbptt.optim.soap.SOAP
weight_decay: 0.0

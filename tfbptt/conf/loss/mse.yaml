# Half the squared error: the negative log-likelihood of a Gaussian.
name: mse

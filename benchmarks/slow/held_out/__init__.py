"""Three slow posteriors on simulated data, kept out of tuning. Do not fit the sampler to them."""

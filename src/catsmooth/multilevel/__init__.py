"""The multilevel (latent Gaussian) model: arrays in, a posterior out."""

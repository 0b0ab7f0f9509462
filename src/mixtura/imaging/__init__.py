"""Image restoration with a patch prior."""

from mixtura._moved import forward

forward(
    __name__,
    blur="operators.blur",
    covariance_model="priors.karklin_lewicki_model",
    covariance_step="priors.karklin_lewicki_step",
    denoiser="priors.passes",
    filters="priors.filters",
    gates="priors.gates priors.context",
    network="priors.network",
    presets="priors.presets",
    prior="priors.patch_prior",
    sampling="operators.sampling",
)

# Two normal latents in a row, a latent count and a latent variance.
data   x[n], y[n]: real
data   k[n]: count
latent u[n], v[n]: real
latent N[n]: count
latent s[n]: positive
param  a, b: real
param  rate, beta: positive

for j in range(n):
    u[j] ~ Normal(a, var=1)
    v[j] ~ Normal(b * u[j], var=1)
    x[j] ~ Normal(v[j], var=1)
    N[j] ~ Poisson(rate)
    k[j] ~ Binomial(N[j], 0.4)
    s[j] ~ InverseGamma(3, scale=beta)
    y[j] ~ Normal(0, var=s[j])

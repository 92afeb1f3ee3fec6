# Student's t with unknown degrees of freedom, as a normal whose precision is scaled by a gamma.
data   x[n]: real
latent u[n]: positive
param  mu: real
param  sigma2, nu: positive

for j in range(n):
    u[j] ~ Gamma(nu / 2, rate=nu / 2)
    x[j] ~ Normal(mu, var=sigma2 / u[j])

# Normal measurements known only by the interval that they fall in.
data   lo[n], hi[n]: real
latent x[n]: real
param  mu: real
param  sigma2: positive

for j in range(n):
    x[j] ~ Normal(mu, var=sigma2)
    observe lo[j] < x[j] <= hi[j]

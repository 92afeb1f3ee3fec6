# One normal distribution, by plain maximum likelihood.
data   x[n]: real
param  mu: real
param  sigma2: positive

for j in range(n):
    x[j] ~ Normal(mu, var=sigma2)

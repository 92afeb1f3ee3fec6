# Counts whose rates vary between rows as a gamma distribution (empirical Bayes).
data   x[n]: count
data   exposure[n]: positive
latent rate[n]: positive
param  alpha, beta: positive

for j in range(n):
    rate[j] ~ Gamma(alpha, rate=beta)
    x[j] ~ Poisson(rate[j] * exposure[j])

# Counts with more zeros than a Poisson distribution allows.
data   x[n]: count
latent z[n]: binary
param  pi: probability
param  rate: positive

for j in range(n):
    z[j] ~ Bernoulli(pi)
    if z[j]:
        x[j] ~ Point(0)
    else:
        x[j] ~ Poisson(rate)

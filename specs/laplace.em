# A Laplace distribution, whose location is estimated by a median.
data   x[n]: real
param  mu: real
param  b: positive

for j in range(n):
    x[j] ~ Laplace(mu, b)

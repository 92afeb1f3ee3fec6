# Updates that are a root of a quadratic, a logarithm, and a bounded mean.
data  x[n], y[n]: real
data  k[n]: count
param m: positive
param r: real
param h: interval(-1, 1)

for j in range(n):
    x[j] ~ Normal(m, var=m)
    k[j] ~ Poisson(exp(2 * r))
    y[j] ~ Normal(h, var=0.25)

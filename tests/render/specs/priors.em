# A regression with a prior on its slopes alone, and vectors with conjugate priors.
data  x[n, d], y[n], v[n, d]: real
param b0, b[d], mu[d]: real
param s: positive
param Sigma: covariance(d)

b ~ Normal(0, var=4)
mu ~ MvNormal(0, 3 * eye(d))
Sigma ~ InverseWishart(d + 2, eye(d))
for j in range(n):
    y[j] ~ Normal(b0 + x[j] @ b, var=s)
    v[j] ~ MvNormal(mu, Sigma)

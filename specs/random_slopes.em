# A linear mixed model: each group has an intercept and a slope of its own.
data   y[n], x[n]: real
data   group[n]: category(G)
latent u[G, 2]: real
param  b0, b1: real
param  Psi: covariance(2)
param  sigma2: positive

for g in range(G):
    u[g] ~ MvNormal(0, Psi)
for j in range(n):
    y[j] ~ Normal(b0 + u[group[j], 0] + (b1 + u[group[j], 1]) * x[j], var=sigma2)

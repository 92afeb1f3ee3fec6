data y[n, J]: binary
latent z[n]: binary
param psi, p: probability
for j in range(n):
    z[j] ~ Bernoulli(psi)
    y[j] ~ Bernoulli(z[j] * p)

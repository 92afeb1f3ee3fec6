# Confirmatory factor analysis. The columns form F equal blocks, each of which measures one factor.
size   F = 2
data   x[n, d]: real
latent f[n, F]: real
param  mu[d], loading[d]: real
param  psi[d]: positive
param  R: correlation(F)

for j in range(n):
    f[j] ~ MvNormal(0, R)
    for i in range(d):
        x[j, i] ~ Normal(mu[i] + loading[i] * f[j, i * F // d], var=psi[i])

# A mixture of multivariate t distributions, each a gamma scale mixture of normals.
size   K = 2
data   x[n, d]: real
latent z[n]: category(K)
latent u[n]: positive
param  w: simplex(K)
param  mu[K, d]: real
param  Sigma[K]: covariance(d)
param  nu[K]: positive

for j in range(n):
    z[j] ~ Categorical(w)
    u[j] ~ Gamma(nu[z[j]] / 2, rate=nu[z[j]] / 2)
    x[j] ~ MvNormal(mu[z[j]], Sigma[z[j]] / u[j])

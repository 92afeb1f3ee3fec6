# A Gaussian mixture whose components share one covariance matrix.
size   K = 2
data   x[n, d]: real
latent z[n]: category(K)
param  w: simplex(K)
param  mu[K, d]: real
param  Sigma: covariance(d)

for j in range(n):
    z[j] ~ Categorical(w)
    x[j] ~ MvNormal(mu[z[j]], Sigma)

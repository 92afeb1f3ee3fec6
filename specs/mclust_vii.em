# The Gaussian mixture VII: spheres of varying volume.
size   K = 2
data   x[n, d]: real
latent z[n]: category(K)
param  w: simplex(K)
param  mu[K, d]: real
param  vol[K]: positive

for j in range(n):
    z[j] ~ Categorical(w)
    let k = z[j]
    x[j] ~ MvNormal(mu[k], vol[k] * eye(d))

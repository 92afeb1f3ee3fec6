# The Gaussian mixture EEV: equal volume, equal shape and varying orientation.
size   K = 2
data   x[n, d]: real
latent z[n]: category(K)
param  w: simplex(K)
param  mu[K, d]: real
param  vol: positive
param  shape: unit_product(d)
param  D[K]: orthogonal(d)

for j in range(n):
    z[j] ~ Categorical(w)
    let k = z[j]
    x[j] ~ MvNormal(mu[k], vol * D[k] @ diag(shape) @ D[k].T)

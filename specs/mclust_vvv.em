# The Gaussian mixture VVV: varying volume, varying shape and varying orientation.
size   K = 2
data   x[n, d]: real
latent z[n]: category(K)
param  w: simplex(K)
param  mu[K, d]: real
param  vol[K]: positive
param  shape[K]: unit_product(d)
param  D[K]: orthogonal(d)

for j in range(n):
    z[j] ~ Categorical(w)
    let k = z[j]
    x[j] ~ MvNormal(mu[k], vol[k] * D[k] @ diag(shape[k]) @ D[k].T)
